"""The parts of the retrieval task: the layouts of its records, and its builders."""
