import numpy as np
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier

from slowvid.meters.embeddings import EmbeddingSpread, KnnAccuracy
from slowvid.models.knn import KnnBank
from slowvid.tasks import Output
from tests.tasks.contrastive.support import unit_rows


def filled_bank(length, embeddings, labels):
    bank = KnnBank(1000, embeddings.shape[1])
    bank.reset(length)
    bank.remember(torch.arange(len(labels)), embeddings, labels)
    return bank


@pytest.mark.parametrize("neighbours", [5, 200])
def test_votes_are_scikit_learns_over_the_labelled_videos(neighbours):
    known, queries = unit_rows(40, 4).float(), unit_rows(9, 4, seed=1).float()
    labels = torch.arange(40) % 4 - 1
    peer = KNeighborsClassifier(
        min(neighbours, 30), metric="cosine", weights=lambda distance: np.exp((1 - distance) / 0.1)
    ).fit(known[labels >= 0], labels[labels >= 0])
    votes = filled_bank(50, known, labels).votes(queries, neighbours, 0.1)
    np.testing.assert_allclose(votes, peer.predict_proba(queries), atol=1e-5)


def test_a_short_bank_keeps_the_latest_video_of_each_row():
    known = unit_rows(5, 4).float()
    bank = filled_bank(3, known, torch.arange(5))
    assert bank.labels.tolist() == [3, 4, 2]
    assert bank.memory[:, 0].equal(known[[3, 4, 2]])


def test_a_bank_takes_the_saved_size_with_or_without_labels():
    saved, bank = filled_bank(6, unit_rows(5, 4), torch.arange(5)).state_dict(), KnnBank(1000, 4)
    bank.load_state_dict(saved)
    torch.testing.assert_close(bank.state_dict(), saved)
    bank.load_state_dict({"memory": torch.ones(9, 1, 4)})
    assert bank.votes(torch.ones(2, 4), 5, 0.1).shape == (2, 0)


def test_accuracy_needs_a_label_and_a_vote():
    metric = KnnAccuracy([1, 2, 5])
    votes = torch.tensor([[0, 1.0, 0], [0, 0.6, 0.4], [0, 1, 0], [1, 0, 0], [1, 0, 0]])
    rows = metric.rows(Output(values={"votes": votes}), {"label": torch.tensor([1, 2, 0, 7, -1])})
    assert metric.compute(rows) == {"knn_top1_acc": 25, "knn_top2_acc": 50, "knn_num_labelled": 4}


def test_spread_shows_a_collapse():
    everywhere = torch.cat([torch.eye(3), -torch.eye(3)])
    assert EmbeddingSpread().compute({"embeddings": everywhere})[
        "embedding_spread"
    ] == pytest.approx(1)
    assert EmbeddingSpread().compute({"embeddings": everywhere[[0, 0]]})["embedding_spread"] == 0
