"""A tiny Lightning module that notes its batches. As a script, it fits, resumes and predicts on each rank."""

import json
import sys
from pathlib import Path

import lightning
import torch

import silo
import silo.lightning

QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Noting(lightning.LightningModule):
    def __init__(self, fails_at=None):
        super().__init__()
        torch.manual_seed(0)
        self.table = torch.nn.Embedding(30522, 3)
        self.seen, self.fails_at = [], fails_at

    def loss(self, batch):
        summed = (self.table(batch["input_ids"]) * batch["attention_mask"][..., None]).sum(dim=1)
        return torch.nn.functional.cross_entropy(summed, batch["labels"])

    def training_step(self, batch, _):
        if len(self.seen) == self.fails_at:
            raise RuntimeError("out of memory")
        self.seen.append([self.current_epoch, batch.rows.tolist()])
        return self.loss(batch) * batch.weight

    def validation_step(self, batch, _):
        self.log("val_loss", self.loss(batch), batch_size=batch.targets, sync_dist=True)

    def predict_step(self, batch, _):
        return batch.rows.tolist()

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches > 0  # A scheduler asks so, before a checkpoint is restored.
        return torch.optim.SGD(self.parameters(), lr=0.01)


def trainer_for(folder=None, saving=None, **options):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, **saving or {})
    checkpoints = {"callbacks": [saver]} if folder else {"enable_checkpointing": False}
    return lightning.Trainer(**QUIET | checkpoints | {"max_epochs": 3, "devices": 1} | options)


def fitted(data, trainer, checkpoint=None, **options):
    trainer.fit(model := Noting(), silo.lightning.DataModule(data, data, **options), ckpt_path=checkpoint)
    return model


if __name__ == "__main__":
    data, folder, ranks = silo.open(sys.argv[1]), Path(sys.argv[2]), {"devices": 2, "strategy": "ddp"}
    trainer = trainer_for(folder, {"every_n_train_steps": 1}, accumulate_grad_batches=2, **ranks)
    unbroken = fitted(data, trainer, max_tokens=100)
    found = {"unbroken": unbroken.seen, "val_loss": trainer.callback_metrics["val_loss"].item()}
    trainer = trainer_for(accumulate_grad_batches=2, **ranks)
    resumed = fitted(data, trainer, folder / "step=2.ckpt", max_tokens=100)
    found |= {"resumed": resumed.seen, "are_alike": resumed.table.weight.equal(unbroken.table.weight)}
    found["predicted"] = trainer.predict(resumed, silo.lightning.DataModule(predict=data, max_tokens=100))
    plain = silo.torch.DataLoader(silo.Loader(data, batch_size=8, rank=trainer.global_rank, world_size=2))
    trainer_for(limit_val_batches=0, **ranks).fit(model := Noting(), plain)
    found["plain"] = model.seen
    torch.save(unbroken.table.weight, folder / f"rank{trainer.global_rank}.pt")
    (folder / f"rank{trainer.global_rank}.json").write_text(json.dumps(found))
    torch.distributed.destroy_process_group()
