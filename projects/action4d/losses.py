"""The temporal margin loss, which asks frames that are close in time to have close embeddings."""

from torch import Tensor


def temporal_margin_loss(embeddings: Tensor, margin: float = 0.5) -> Tensor:
    """Ask the last step's embedding to be nearer to the previous step's than to any earlier one.

    Args:
        embeddings: Unit vectors, N x T x D, with T at least 3.
        margin: By how much the cosine similarity to the previous step must exceed the others.

    Returns:
        The mean hinge loss, a scalar.
    """
    if embeddings.shape[1] < 3:
        raise ValueError(f"The margin loss needs 3 steps or more, not {embeddings.shape[1]}.")
    similarity_to_last = (embeddings[:, :-1] * embeddings[:, -1:]).sum(-1)  # N x (T - 1)
    earlier_steps, previous_step = similarity_to_last[:, :-1], similarity_to_last[:, -1:]
    return (margin + earlier_steps - previous_step).relu().mean()
