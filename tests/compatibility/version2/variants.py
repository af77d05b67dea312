def both(record):
    return [record, record | {"text": record["text"][::-1]}]
