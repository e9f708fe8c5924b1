import json

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file
from scipy import special

from ssjax._src.errors import RunError, UserError
from ssjax._src.prepare.backbone import load_backbone

WIDTH, HEADS, LAYERS, PATCH, SIDE, STORED_SIDE = 12, 2, 2, 56, 4, 7
PICTURES = np.random.default_rng(1).integers(256, size=(5, 224, 224, 3), dtype=np.uint8)


def write_model(folder, *, swiglu=False, **config):
    """Random weights under the names that published checkpoints use."""
    up, down = ("weights_in", "weights_out") if swiglu else ("fc1", "fc2")
    hidden = 32 if swiglu else 48
    layer = {
        "norm1": (WIDTH,),
        "norm2": (WIDTH,),
        "attention.output.dense": (WIDTH, WIDTH),
        f"mlp.{up}": (2 * hidden if swiglu else hidden, WIDTH),
        f"mlp.{down}": (WIDTH, hidden),
    } | {f"attention.attention.{name}": (WIDTH, WIDTH) for name in ("query", "key", "value")}
    affine = {
        "embeddings.patch_embeddings.projection": (WIDTH, 3, PATCH, PATCH),
        "layernorm": (WIDTH,),
    } | {f"encoder.layer.{i}.{name}": s for i in range(LAYERS) for name, s in layer.items()}
    rng = np.random.default_rng(0)
    weights = {
        "embeddings.cls_token": rng.normal(size=(1, 1, WIDTH)),
        "embeddings.position_embeddings": rng.normal(size=(1, 1 + STORED_SIDE**2, WIDTH)),
    }
    for name, shape in affine.items():
        weights[f"{name}.weight"] = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        weights[f"{name}.bias"] = rng.normal(size=shape[0]) / 4
    for i in range(LAYERS):
        for n in (1, 2):
            weights[f"encoder.layer.{i}.layer_scale{n}.lambda1"] = rng.normal(size=WIDTH)
    weights = {name: value.astype(np.float32) for name, value in weights.items()}
    save_file(weights, folder / "model.safetensors")
    config = {
        "model_type": "dinov2",
        "hidden_size": WIDTH,
        "num_attention_heads": HEADS,
        "num_hidden_layers": LAYERS,
        "patch_size": PATCH,
        "image_size": PATCH * STORED_SIDE,
        "use_swiglu_ffn": swiglu,
    } | config
    (folder / "config.json").write_text(json.dumps(config))
    return weights


def resize_rows(rows):
    """Cubic Hermite interpolation, whose tangents here make it Keys' kernel with a = -0.75."""
    resized = []
    for index in range(SIDE):
        left, t = divmod((index + 0.5) * len(rows) / SIDE - 0.5, 1)
        p, q, r, s = (rows[np.clip(int(left) + k, 0, len(rows) - 1)] for k in (-1, 0, 1, 2))
        ends = (1 + 2 * t) * (1 - t) ** 2 * q + t**2 * (3 - 2 * t) * r
        resized.append(ends + 0.75 * (t * (1 - t) ** 2 * (r - p) + t**2 * (t - 1) * (s - q)))
    return np.array(resized)


def numpy_features(w, picture, grid):
    def linear(name, x):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    def tiles(array, n):
        return [tile for band in np.split(array, n) for tile in np.split(band, n, axis=1)]

    pixels = (picture / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    name = "embeddings.patch_embeddings.projection"
    patches = np.einsum("pyxc,wcyx->pw", tiles(pixels, SIDE), w[f"{name}.weight"])
    first, *rest = w["embeddings.position_embeddings"][0]
    rows = resize_rows(np.reshape(rest, (STORED_SIDE, STORED_SIDE, WIDTH)))
    positions = np.concatenate([resize_rows(row) for row in rows])
    x = np.vstack([w["embeddings.cls_token"][0] + first, patches + w[f"{name}.bias"] + positions])
    for i in range(LAYERS):
        at = f"encoder.layer.{i}"
        parts = [
            np.hsplit(linear(f"{at}.attention.attention.{name}", norm(f"{at}.norm1", x)), HEADS)
            for name in ("query", "key", "value")
        ]
        heads = [
            special.softmax(q @ k.T / np.sqrt(WIDTH / HEADS), axis=1) @ v
            for q, k, v in zip(*parts, strict=True)
        ]
        y = linear(f"{at}.attention.output.dense", np.hstack(heads))
        x = x + w[f"{at}.layer_scale1.lambda1"] * y
        y = norm(f"{at}.norm2", x)
        if f"{at}.mlp.fc1.weight" in w:
            y = linear(f"{at}.mlp.fc1", y)
            y = linear(f"{at}.mlp.fc2", y * special.ndtr(y))
        else:
            gate, y = np.hsplit(linear(f"{at}.mlp.weights_in", y), 2)
            y = linear(f"{at}.mlp.weights_out", gate * special.expit(gate) * y)
        x = x + w[f"{at}.layer_scale2.lambda1"] * y
    x = norm("layernorm", x)
    return [x[0], *(tile.mean((0, 1)) for tile in tiles(x[1:].reshape(SIDE, SIDE, -1), grid))]


@pytest.mark.parametrize(("swiglu", "grid"), [(False, 2), (True, 4)])
def test_features_equal_a_numpy_computation(tmp_path, swiglu, grid):
    weights = write_model(tmp_path, swiglu=swiglu)
    features = load_backbone(str(tmp_path), grid=grid)(PICTURES[:3])
    assert features.dtype == np.float16
    expected = [numpy_features(weights, picture, grid) for picture in PICTURES[:3]]
    np.testing.assert_allclose(features, expected, rtol=6e-4, atol=3e-5)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    write_model(folder)
    return load_backbone(str(folder))


def test_features_do_not_depend_on_batching(backbone):
    parts = [backbone(part) for part in np.split(PICTURES, [0, 1, 4])]
    np.testing.assert_array_equal(np.concatenate(parts), backbone(PICTURES))


@pytest.mark.parametrize("pictures", [PICTURES / 255, PICTURES[:, :100], PICTURES[0]])
def test_pictures_of_another_type_or_size_are_refused(backbone, pictures):
    with pytest.raises(UserError, match="uint8 RGB pictures of shape"):
        backbone(pictures)


def test_real_features_match_pytorch(real_data):
    with np.load(real_data / "flickr8k/dinov2-small.npz") as file:
        ids, expected = file["ids"][:2], file["features"][:2].astype(float)
    pictures = np.stack([Image.open(real_data / "flickr8k/images" / name) for name in ids])
    features = load_backbone("facebook/dinov2-small")(pictures).astype(float)
    errors = np.linalg.norm(features - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert errors.max() < 0.01  # so every cosine is above 0.9999


def test_a_folder_in_the_home_of_no_user_is_refused_by_name():
    with pytest.raises(UserError, match="~nouser/model"):
        load_backbone("~nouser/model/folder")


@pytest.mark.parametrize("grid", [-1, 0, 3, 8])
def test_a_grid_must_divide_the_patches(tmp_path, grid):
    write_model(tmp_path)
    with pytest.raises(UserError, match=f"grid={grid} .* choose from 1, 2, 4"):
        load_backbone(str(tmp_path), grid=grid)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "dinov2_with_registers"}, "architecture 'dinov2_with_registers'"),
        ({"hidden_act": "relu"}, "activation 'relu'"),
        ({"hidden_size": None}, "got `null` - at `..hidden_size`"),
        ({"patch_size": 15}, "patch_size must divide 224"),
        ({"hidden_size": 24}, "config.json calls for"),
        ({"num_hidden_layers": 1}, "more than 1 layers"),
        ({"num_hidden_layers": 3}, "encoder.layer.2"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(tmp_path, config, message):
    write_model(tmp_path, **config)
    with pytest.raises(UserError, match=message):
        load_backbone(str(tmp_path))


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_truncated_or_missing_file_is_named(tmp_path, name):
    write_model(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
    with pytest.raises(UserError, match=f"/{name} "):
        load_backbone(str(tmp_path))
    (tmp_path / name).unlink()
    with pytest.raises(UserError, match=f"has no {name}"):
        load_backbone(str(tmp_path))


def test_non_finite_weights_stop_the_extraction(tmp_path):
    write_model(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    weights["layernorm.bias"][0] = np.nan
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(RunError, match="non-finite"):
        load_backbone(str(tmp_path))(PICTURES[:1])


@pytest.mark.parametrize("name", ["./missing", "", "no such/model/name", "nobody/nothing"])
def test_a_name_that_leads_nowhere_is_refused(monkeypatch, name):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="is not a folder"):
        load_backbone(name)
