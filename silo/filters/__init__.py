"""What changes or drops records before a task reads them."""
