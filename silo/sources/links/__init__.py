"""Files that link questions to passages by their ids: judgments, triples, runs and a teacher's scores."""
