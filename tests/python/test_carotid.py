"""A colour Doppler ensemble of a human carotid artery, from Clarius Mobile Health's public samples."""

import json

import numpy as np
import pytest
import recordings
from launch import run_pipeline
from test_reading_formats import get_sample_path

SHAPE = (352, 104)  # z, x
# Model-labelled regions, by the distance in samples from the artery's sloping axis.
DISTANCE = abs(np.arange(SHAPE[0])[:, None] - (108 + np.arange(SHAPE[1]) / 3))
LUMEN = DISTANCE < 35
TISSUE = DISTANCE > 70


@pytest.fixture
def source():
    directory = get_sample_path("carotid")
    return f"location={directory}/carotid_iq.raw acquisition={directory}/acquisition.json spacing=0.2,0.05133"


def compute_map(source, chain, directory):
    return np.frombuffer(recordings.play_source(source, directory, chain).data, np.float32).reshape(SHAPE)


def compute_contrast(power):
    return 10 * np.log10(power[LUMEN].mean() / power[TISSUE].mean())


@pytest.mark.parametrize(("rank", "documented_db"), [(1, -1.9), (2, 17.4), (3, 15.1), (4, 11.4)])
def test_lumen_contrast_matches_reference_at_each_tissue_rank(rank, documented_db, source, tmp_path):
    """The documented contrasts use slightly different regions, so only the float64 reference has a tight tolerance."""
    contrast = compute_contrast(compute_map(source, f"sonosvd tissue-rank={rank} ! sonopowerdoppler", tmp_path))
    assert contrast == pytest.approx(documented_db, abs=1)
    iq_pairs = np.fromfile(get_sample_path("carotid/carotid_iq.raw"), "<i2", offset=28).astype(float)
    left_vectors, singular_values, _ = np.linalg.svd(iq_pairs.view(complex).reshape(-1, 12), full_matrices=False)
    reference_power = (abs(left_vectors * singular_values)[:, rank:] ** 2).sum(axis=1).reshape(SHAPE[::-1]).T
    assert contrast == pytest.approx(compute_contrast(reference_power), abs=0.01)


def test_automatic_tissue_rank_is_2(source, tmp_path):
    run_pipeline(f"sonofilesrc {source} ! sonosvd ! sonopowerdoppler ! sonofilesink location={tmp_path}/power.npy")
    assert json.loads((tmp_path / "power.npy.json").read_text())["svd_cuts"]["tissue_rank"] == [2]


def test_lumen_velocity_is_towards_probe(source, tmp_path):
    velocity = compute_map(source, "sonosvd tissue-rank=2 ! sonocolordoppler", tmp_path)
    assert np.median(velocity[LUMEN]) == pytest.approx(0.155, abs=0.01)
