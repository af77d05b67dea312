"""transformers' trainers on silo's datasets."""

from silo.transformers.trainer import Seq2SeqTrainer, Trainer, TrainerMixin

__all__ = ["Seq2SeqTrainer", "Trainer", "TrainerMixin"]
