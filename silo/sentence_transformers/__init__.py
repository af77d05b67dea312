"""sentence-transformers' trainers on silo's datasets."""

from silo.sentence_transformers.trainers import CrossEncoderTrainer, SentenceTransformerTrainer

__all__ = ["CrossEncoderTrainer", "SentenceTransformerTrainer"]
