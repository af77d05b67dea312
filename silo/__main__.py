from silo.cli.main import main

main()
