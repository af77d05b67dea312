"""A transform that is a class, where workers can import it."""

import os

import silo


class Tagging(silo.Transform):
    def __init__(self, words):
        self.words = words

    def setup(self):
        self.tag = self.words.read_text()
        with self.words.with_name("setups").open("a") as file:
            print(os.getpid(), file=file)

    def batch(self, records, source):
        for record in records:
            record["seen"].append(self.tag)
            if record["text"] == "fault":
                raise ValueError("no such text")
        return [silo.Drop("short") if len(each["text"]) < 9 else each | {"size": len(records)} for each in records]
