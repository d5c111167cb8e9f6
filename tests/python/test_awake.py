"""Default settings on a simulated awake animal with motion bursts. SONO_SCENE_COUNT sets the number of scenes."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import sono
from awake_scene import Scene
from launch import run_pipeline

SEEDS = range(1000, 1000 + int(os.environ.get("SONO_SCENE_COUNT", "2")))  # not used to tune the defaults
ENSEMBLE_COUNT = 30
RESPONSE_START = 20


def simulate_without_bursts(seed):
    scene = Scene(seed)
    return scene, [scene.simulate(index, blood_gain=get_blood_gain(scene, index)) for index in range(ENSEMBLE_COUNT)]


def get_blood_gain(scene, index):
    return 1 + 0.15 * scene.active * (index >= RESPONSE_START)


def add_bursts(scene, ensembles, bursts):
    return [
        scene.simulate(index, bursts[index], get_blood_gain(scene, index)) if index in bursts else ensemble
        for index, ensemble in enumerate(ensembles)
    ]


def record_maps(pipeline, scene, ensembles, path):
    """Returns the maps as (map, z, x), and their sidecar."""
    sono.run(f"{pipeline} ! sonofilesink location={path} overwrite=true", ensembles, **scene.get_description())
    return np.load(path)[:, :, 0], json.loads(Path(f"{path}.json").read_text())


def measure_changes(scene, ensembles, path):
    """Returns the percent change at rest and during the response, the final tissue rank, and the outlier indices."""
    change_maps, sidecar = record_maps("sonosvd ! sonopowerdoppler ! sonoactivation", scene, ensembles, path)
    outlier_indices = sorted(sidecar.get("outliers", []))
    valid_indices = np.setdiff1d(np.arange(ENSEMBLE_COUNT), outlier_indices)
    rest_change = change_maps[valid_indices[valid_indices >= 10]][:, scene.resting].mean()
    response_change = change_maps[valid_indices[valid_indices >= RESPONSE_START]][:, scene.active].mean()
    return rest_change, response_change, sidecar["svd_cuts"]["tissue_rank"][-1], outlier_indices


@pytest.fixture(params=SEEDS, scope="module")
def burst_free_scene(request):
    return simulate_without_bursts(request.param)


def test_motion_bursts_do_not_change_rank_or_activation(burst_free_scene, tmp_path):
    scene, ensembles = burst_free_scene
    rng = np.random.default_rng(scene.seed)
    indices = [0 if scene.seed % 2 == 0 else 1, rng.integers(2, 10), rng.integers(10, ENSEMBLE_COUNT)]
    bursts = dict(zip(map(int, indices), 0.02 * 10 ** rng.uniform(size=3), strict=True))
    _, expected_response, expected_rank, false_outlier_indices = measure_changes(scene, ensembles, tmp_path / "a.npy")
    rest_change, response, rank, outlier_indices = measure_changes(
        scene, add_bursts(scene, ensembles, bursts), tmp_path / "a.npy"
    )
    print(
        f"rest {rest_change:.2f}, response {response:.2f} (expected {expected_response:.2f}),"
        f" rank {rank} ({expected_rank})"
    )
    assert false_outlier_indices == []
    assert outlier_indices == sorted(bursts)
    assert abs(rank - expected_rank) <= 1
    assert abs(rest_change) < 2
    assert expected_response > 5  # below the simulated 15%, because the baseline includes the noise floor
    assert abs(response - expected_response) < 2


@pytest.mark.parametrize("gram_mode", ["auto", "fp32-deflated"])
def test_large_artery_is_not_classified_as_tissue(burst_free_scene, tmp_path, gram_mode):
    scene, ensembles = burst_free_scene
    maps, _ = record_maps(f"sonosvd gram={gram_mode} ! sonopowerdoppler", scene, ensembles[:12], tmp_path / "a.npy")
    power = maps[8:].mean(0)
    expected = np.mean([abs(scene.simulate(index, has_tissue=False)[:, 0]) ** 2 for index in range(8, 12)], (0, 3))
    artery_ratio, cortex_ratio = (
        power[region].sum() / expected[region].sum() for region in (scene.artery, scene.resting)
    )
    print(f"artery {artery_ratio:.3f}, cortex {cortex_ratio:.3f}")
    assert artery_ratio > 0.8
    assert abs(cortex_ratio - 1) < 0.1


@pytest.fixture(scope="module")
def small_scene():
    scene = Scene(2000, (48, 40), 128)
    return scene, [scene.simulate(index) for index in range(14)]


FILTERS = ["sonosvd", "sonosvd tissue-rank=3", "sonosvd blocks-x=2", "sonowallfilter"]


@pytest.mark.parametrize("element", FILTERS)
@pytest.mark.filterwarnings("ignore:.*contains NaN")
def test_outliers_keep_timestamps_and_are_excluded_from_average(small_scene, tmp_path, element):
    scene, ensembles = small_scene
    corrupted_ensembles = add_bursts(scene, ensembles, {0: 0.1, 10: 0.05})
    corrupted_ensembles[4] = np.zeros_like(ensembles[4])
    corrupted_ensembles[12] = ensembles[12].copy()
    corrupted_ensembles[12][30, 0, 7, 3] = np.nan
    maps, sidecar = record_maps(f"{element} ! sonopowerdoppler", scene, corrupted_ensembles, tmp_path / "a.npy")
    assert sorted(sidecar["outliers"]) == [0, 4, 10, 12]
    assert (len(maps), sidecar["frame_period"]) == (14, 0.5)
    average_maps, sidecar = record_maps(
        f"{element} ! sonopowerdoppler ensembles=0", scene, corrupted_ensembles, tmp_path / "a.npy"
    )
    np.testing.assert_allclose(average_maps[0], np.delete(maps, [0, 4, 10, 12], axis=0).mean(0), rtol=1e-4)
    assert not sidecar.get("outliers")


@pytest.mark.parametrize("element", ["sonosvd", "sonowallfilter"])
def test_zero_frames_flag_ensemble_as_outlier(small_scene, tmp_path, element):
    scene, ensembles = small_scene
    corrupted_ensembles = [ensemble.copy() for ensemble in ensembles[:6]]
    corrupted_ensembles[0][..., 64:] = corrupted_ensembles[4][..., 10:14] = 0
    _, sidecar = record_maps(f"{element} ! sonopowerdoppler", scene, corrupted_ensembles, tmp_path / "a.npy")
    assert sorted(sidecar["outliers"]) == [0, 4]


@pytest.mark.parametrize("extension", ["sono", "npy", "nii.gz"])
def test_activation_of_replayed_maps_matches_live_activation(small_scene, tmp_path, extension):
    scene, ensembles = small_scene
    corrupted_ensembles = add_bursts(scene, ensembles, {0: 0.05, 1: 0.05})
    recording_branch = f"tee name=t ! queue ! sonofilesink location={tmp_path}/a.{extension} t. ! queue"
    live_results = sono.run(
        f"sonosvd ! sonopowerdoppler ! {recording_branch} ! sonoactivation device=cpu",
        corrupted_ensembles,
        **scene.get_description(),
    )
    replayed_results = sono.run(f"sonofilesrc location={tmp_path}/a.{extension} ! sonoactivation device=cpu")
    assert any(result.rank_changed for result in replayed_results)
    np.testing.assert_array_equal(replayed_results[-1].numpy(), live_results[-1].numpy())


def test_outlier_is_reported_in_bus_message(small_scene, tmp_path):
    scene, ensembles = small_scene
    corrupted_ensembles = [*add_bursts(scene, ensembles[:3], {2: 0.1}), np.zeros_like(ensembles[0])]
    sono.run(f"sonofilesink location={tmp_path}/iq.sono", corrupted_ensembles, **scene.get_description())
    log = run_pipeline(f"sonofilesrc location={tmp_path}/iq.sono ! sonosvd ! fakesink", "-m")
    motion_message, zeros_message = (line for line in log.splitlines() if "sono-outlier" in line)
    assert "cause=(string)motion" in motion_message
    assert "time=(gint64)1000000000" in motion_message
    assert "cause=(string)zeros" in zeros_message
    assert "sequence=(gint64)3" in zeros_message


@pytest.mark.parametrize("element", FILTERS)
@pytest.mark.parametrize("region", ["brain", "active", "artery"])
def test_sustained_response_is_not_flagged_as_outlier(small_scene, tmp_path, element, region):
    scene, ensembles = small_scene
    mask = getattr(scene, region)
    response_ensembles = [
        scene.simulate(9 + step, blood_gain=1 + increase * mask) for step, increase in enumerate([0.5, 2, 20])
    ]
    _, sidecar = record_maps(
        f"{element} ! sonopowerdoppler", scene, [*ensembles[:9], *response_ensembles], tmp_path / "a.npy"
    )
    assert not sidecar.get("outliers")


def test_motion_burst_is_excluded_from_correlation(small_scene, tmp_path):
    scene, ensembles = small_scene
    chain = "sonosvd tissue-rank=3 ! sonopowerdoppler"
    corrupted_ensembles = add_bursts(scene, ensembles, {9: 0.1})
    power = np.delete(record_maps(chain, scene, corrupted_ensembles, tmp_path / "a.npy")[0], 9, axis=0)
    correlation, _ = record_maps(
        f"{chain} ! sonoactivation mode=correlation stimulus=4:6", scene, corrupted_ensembles, tmp_path / "a.npy"
    )
    stimulus = np.delete([8 <= index < 12 for index in range(14)], 9)
    assert correlation[-1, 20, 20] == pytest.approx(np.corrcoef(power[:, 20, 20], stimulus)[0, 1], abs=1e-4)
    np.testing.assert_array_equal(correlation[9], correlation[8])


MAP_DESCRIPTION = {"grid": {"x": [0, 1e-3, 4], "y": [0, 0, 1], "z": [0, 1e-3, 4]}, "rate": 2}


def make_maps(levels):
    return [np.full((4, 1, 4), level, np.float32) for level in levels]


@pytest.mark.parametrize(("index", "level"), [(0, 0), (6, 0), (0, 50), (3, 50), (0, 0.2), (2, 1.6), (7, 0.6)])
def test_baseline_excludes_unflagged_outlier(index, level):
    levels = [1] * 12 + [1.1]
    levels[index] = level
    results = sono.run("sonoactivation", make_maps(levels), **MAP_DESCRIPTION)
    np.testing.assert_allclose(results[-1].numpy(), 10, atol=1e-3)


def test_baseline_start_after_end_of_stream_is_an_error():
    with pytest.raises(sono.PipelineError, match="baseline-start=60"):
        sono.run("sonoactivation baseline-start=60", make_maps([1] * 4), **MAP_DESCRIPTION)


@pytest.mark.parametrize("level", [2, 20])
def test_default_gain_preserves_sustained_global_response(level):
    maps = make_maps([1] * 10 + [level] * 120)
    chain = "sonorender gain=-10 colormap=gray ! video/x-raw,width=16,height=16"
    pixel_values = [result.numpy()[8, 8, 0] for result in sono.run(chain, maps, **MAP_DESCRIPTION)]
    assert pixel_values[-1] == pixel_values[10] > pixel_values[9] + 25


def test_motion_burst_does_not_affect_display_gain(small_scene):
    scene, ensembles = small_scene
    chain = "sonosvd tissue-rank=3 ! sonopowerdoppler ! sonorender gain-time=1"

    def render_last_image(inputs):
        return sono.run(chain, inputs, **scene.get_description())[-1].numpy().astype(float)

    expected = render_last_image(ensembles)
    actual = render_last_image(add_bursts(scene, ensembles, {0: 0.1, 10: 0.1, 11: 0.1, 12: 0.1}))
    assert abs(actual - expected).mean() < 2
