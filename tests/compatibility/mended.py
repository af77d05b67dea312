"""Released batches as they are given today, where their form was a fault."""

BOUNDARIES = {"seq_idx", "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k"}


def comparable(batches, is_joined):
    """Leaves out the boundaries that packed batches have gained, and the restarts that joined ones have lost."""
    changed = {"position_ids", "labels", "weight"} if is_joined else BOUNDARIES
    return [[{name: part[name] for name in part.keys() - changed} for part in batch] for batch in batches]
