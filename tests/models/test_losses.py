"""Each method's losses against the papers' formulas, written out again in NumPy and float64."""

import itertools

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, softmax

from shiftune_models.data.batches import Batch
from shiftune_models.methods import losses
from toys import config_for, trainer_for

ROWS, CLASSES = 8, 3
DOMAINS = np.repeat([0, 1], ROWS)
PROGRESS = 0.6


def array(tensor):
    return tensor.detach().numpy().astype(np.float64)


class Case:
    """A method in float64, one batch, and what its network makes of that batch."""

    def __init__(self, config, folder):
        trainer = trainer_for(config, folder)
        self.method = trainer.method.double()
        self.adapter, self.objective = trainer.adapter, trainer.objective
        torch.manual_seed(0)
        with torch.no_grad():
            for name, parameter in self.method.named_parameters():
                if name.startswith(("discriminator", "network.head")):
                    parameter *= 4  # away from chance, where a wrong formula gives the same value
        batch = trainer.batch(0)
        self.batch = Batch(batch.inputs.double(), batch.labels, batch.plain_target.double())
        self.outputs = outputs = self.method.network(self.batch.inputs, ROWS)
        self.f, self.z = array(outputs.features), array(outputs.logits)
        self.p = softmax(self.z, axis=1)

    def loss(self, name):
        return self.method.losses(self.batch, self.outputs, PROGRESS)[name].item()

    def term(self, name):
        return self.adapter(torch.zeros(()), self.batch, self.outputs, 0, None)[1][name].item()


@pytest.fixture
def case(vectors, tmp_path):
    return lambda method, data=vectors, **params: Case(config_for(method, data, **params), tmp_path)


def close(expected):
    return pytest.approx(expected, rel=1e-6)


def perceptron(x, layers):
    for number, (weight, bias) in enumerate(layers):
        x = (np.maximum(x, 0) if number else x) @ weight + bias
    return x[:, 0]


def discriminate(discriminator, x):
    linear = [layer for layer in discriminator if isinstance(layer, torch.nn.Linear)]
    return perceptron(x, [(array(layer.weight).T, array(layer.bias)) for layer in linear])


def discriminate_class(discriminators, k, x):
    pairs = zip(discriminators.weights, discriminators.biases, strict=True)
    return perceptron(x, [(array(weight[k]), array(bias[k])) for weight, bias in pairs])


def bce(logits, domains=DOMAINS):
    probability = 1 / (1 + np.exp(-logits))
    return -(domains * np.log(probability) + (1 - domains) * np.log(1 - probability))


def entropy_weights(p):
    weights = 1 + np.exp((p * np.log(p)).sum(1))
    return weights / weights.mean()


def gaussians(x, variances):
    return lambda i, j: sum(np.exp(-np.sum((x[i] - x[j]) ** 2) / (2 * v)) for v in variances)


def five_gaussians(x):
    mean = np.mean([np.sum((a - b) ** 2) for a in x for b in x])
    return gaussians(x, [mean * 2.0**power for power in range(-3, 2)])


def mmd(kernel, pairs):
    source, target = range(ROWS), range(ROWS, 2 * ROWS)
    within = sum(np.mean([kernel(i, j) for i, j in pairs(rows)]) for rows in (source, target))
    return within - 2 * np.mean([kernel(i, j) for i in source for j in target])


def different(rows):
    return itertools.permutations(rows, 2)


def test_dann(case):
    c = case("dann")
    assert c.loss("domain") == close(bce(discriminate(c.method.discriminator, c.f)).mean())


@pytest.mark.parametrize("weighted", [True, False])
def test_cdan(case, weighted):
    c = case("cdan", entropy_weights=weighted)
    joint = np.array([np.outer(p, f).ravel() for p, f in zip(c.p, c.f, strict=True)])
    weights = entropy_weights(c.p) if weighted else 1
    assert c.loss("domain") == close((weights * bce(discriminate(c.method.discriminator, joint))).mean())


def test_cdan_projects_a_large_product(case, monkeypatch):
    monkeypatch.setattr("shiftune_models.methods.dann._LARGEST_PRODUCT", 100)
    c = case("cdan", entropy_weights=False)
    joint = (c.f @ array(c.method.feature_projection)) * (c.p @ array(c.method.class_projection)) / 32
    assert c.loss("domain") == close(bce(discriminate(c.method.discriminator, joint)).mean())


def test_mada(case):
    c = case("mada")
    each = [bce(discriminate_class(c.method.discriminators, k, c.p[:, [k]] * c.f)) for k in range(CLASSES)]
    assert c.loss("domain") == close(sum(each).mean())


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def centres_of(c):
    labels = c.batch.labels.numpy()
    assert len(set(labels)) == CLASSES
    return [c.f[:ROWS][labels == k].mean(0) for k in range(CLASSES)]


@pytest.mark.parametrize(("kind", "share"), [("blend", PROGRESS), ("prediction", 1), ("similarity", 0)])
def test_weighted_mada_domain(case, kind, share):
    c = case("weighted_mada", target_weights=kind)
    similarity = softmax(np.array([[cosine(f, m) / 0.1 for m in centres_of(c)] for f in c.f[ROWS:]]), axis=1)
    weights = np.vstack([np.eye(CLASSES)[c.batch.labels], (1 - share) * similarity + share * c.p[ROWS:]])
    each = [weights[:, k] * bce(discriminate_class(c.method.discriminators, k, c.f)) for k in range(CLASSES)]
    assert c.loss("domain") == close(sum(each).mean())


def test_weighted_mada_with_one_discriminator_is_dann(case):
    c = case("weighted_mada", discriminators="single")
    assert c.loss("domain") == close(bce(discriminate_class(c.method.discriminators, 0, c.f)).mean())


@pytest.mark.parametrize("pairs", ["nearest", "closest", "all"])
def test_weighted_mada_separation(case, pairs):
    c = case("weighted_mada", separation_pairs=pairs)
    m = centres_of(c)
    others = [[(1 + cosine(m[k], m[j])) / 2 for j in range(CLASSES) if j != k] for k in range(CLASSES)]
    expected = {"nearest": np.mean(np.max(others, 1)), "closest": np.max(others), "all": np.mean(others)}
    assert c.loss("separation") == close(expected[pairs])


def test_weighted_mada_measures(case):
    c = case("weighted_mada")
    c.loss("domain")
    predicted = c.p[ROWS:].argmax(1)
    target = {k: c.f[ROWS:][predicted == k].mean(0) for k in set(predicted)}
    between = sorted(np.linalg.norm(a - b) for a, b in itertools.combinations(target.values(), 2))
    expected = {f"centre_distance/{n}": distance for n, distance in enumerate(between, 1)}
    expected |= {f"centre_gap/class_{k}": np.linalg.norm(centres_of(c)[k] - m) for k, m in target.items()}
    assert between
    assert {k: v for k, v in c.method.logged(1).items() if k.startswith("centre")} == close(expected)


def test_running_centres_move_only_for_classes_in_the_batch(case):
    centres = case("weighted_mada").method.source
    one_hot, ones = torch.eye(CLASSES).double(), torch.ones(1, 256).double()
    centres(torch.cat([ones, 5 * ones]), one_hot[[0, 1]])
    assert centres(11 * ones, one_hot[[0]])[:, 0].tolist() == close([0.7 * 1 + 0.3 * 11, 5, 0])
    assert centres.known.tolist() == [True, True, False]


def test_dan(case):
    c = case("dan")
    assert c.loss("domain") == close(mmd(five_gaussians(c.f), different))


def test_jan(case):
    c = case("jan")
    on_features, on_predictions = five_gaussians(c.f), gaussians(c.p, [0.92**2])
    assert c.loss("domain") == close(mmd(lambda i, j: on_features(i, j) * on_predictions(i, j), different))


def test_coral(case):
    c = case("coral")
    gap = np.cov(c.f[:ROWS].T) - np.cov(c.f[ROWS:].T)
    assert c.loss("domain") == close(np.linalg.norm(gap, "fro") ** 2 / (4 * 256**2))


def test_mcc(case):
    c = case("mcc")
    q = softmax(c.z[ROWS:] / 2.5, axis=1)
    confusion = sum(w * np.outer(row, row) for w, row in zip(entropy_weights(q), q, strict=True))
    confusion /= confusion.sum(1, keepdims=True)
    found = c.term("mcc")
    assert found == close((confusion.sum() - np.trace(confusion)) / CLASSES)


def test_self_training_waits_for_its_warm_up(case):
    c = case("dann", lambda_self_training=1, self_training_warmup=0.1)
    assert ["self_training" in c.objective(c.batch, progress)[1] for progress in (0.09, 0.1)] == [False, True]


@pytest.mark.parametrize(
    ("guesses", "labels", "expected"),
    [("0012", "0122", True), ("0000", "0122", False), ("0001", "0122", False), ("0000", "0000", True)],
)
def test_guesses_that_fall_into_one_class_are_not_spread(guesses, labels, expected):
    guessed, source = (torch.tensor([*map(int, x)]) for x in (guesses, labels))
    assert losses.is_spread(torch.eye(3)[guessed], source) == expected


def with_training_outputs(network, outputs):
    """Return a forward pass that repeats these outputs in training, where dropout would change them."""
    forward = network.forward
    return lambda *inputs: outputs if network.training else forward(*inputs)


def test_self_training(case):
    c = case("dann", lambda_self_training=1, self_training_threshold=0.45)
    c.method.network.forward = with_training_outputs(c.method.network, c.outputs)
    guide = softmax(array(c.method.network.eval()(c.batch.plain_target).logits), axis=1)
    sure = guide.max(1) >= 0.45
    assert 0 < sure.sum() < ROWS
    c.method.train()
    expected = -log_softmax(c.z[ROWS:], axis=1)[range(ROWS), guide.argmax(1)][sure].sum() / ROWS
    assert c.objective(c.batch, 0)[1]["self_training"].item() == close(expected)


def test_adda(case):
    c = case("adda")
    source = array(c.method.network.eval()(c.batch.inputs[:ROWS], ROWS).features)
    logits = discriminate(c.method.discriminator, np.vstack([source, c.f[ROWS:]]))
    assert c.loss("domain") == close(bce(logits).mean())
    assert c.loss("confusion") == close(bce(logits[ROWS:], 0).mean())


@pytest.mark.parametrize("reconstruction", ["scale_invariant", "mse"])
def test_dsn(case, images, reconstruction):
    c = case("dsn", images, reconstruction=reconstruction)
    method, x = c.method, c.method.network.input_norm(c.batch.inputs)
    private = torch.cat([method.source_encoder(x[:ROWS]), method.target_encoder(x[ROWS:])])
    errors = array(x - method.decoder(c.outputs.features + private)).reshape(2 * ROWS, -1)
    each = [
        np.mean(np.subtract.outer(e, e) ** 2) / 2 if reconstruction != "mse" else np.mean(e**2)
        for e in errors
    ]
    assert c.loss("reconstruction") == close(np.mean(each[:ROWS]) + np.mean(each[ROWS:]))

    def unit(code):
        centred = code - code.mean(0)
        return centred / np.linalg.norm(centred, axis=1, keepdims=True)

    halves = zip(np.split(c.f, 2), np.split(array(private), 2), strict=True)
    assert c.loss("difference") == close(sum(np.sum((unit(q).T @ unit(f)) ** 2) / 256**2 for f, q in halves))
    assert c.loss("domain") == close(bce(discriminate(method.discriminator, c.f)).mean())


def test_dsn_mmd(case):
    c = case("dsn", similarity="mmd")
    kernel = gaussians(c.f, losses.DSN_VARIANCES)
    assert c.loss("domain") == close(mmd(kernel, lambda rows: itertools.product(rows, rows)))


@pytest.mark.parametrize("positions", [3, 40], ids=["direct", "by moments"])
def test_channel_errors(positions):
    random = np.random.default_rng(0)
    student, teacher = random.normal(size=(2, 4, positions)), random.normal(size=(2, 6, positions))
    weight, bias = random.normal(size=(6, 4)), random.normal(size=6)
    expected = [
        [np.mean((weight[c] @ student[n] + bias[c] - teacher[n, c]) ** 2) for c in range(6)] for n in (0, 1)
    ]
    found = losses.channel_errors(*map(torch.tensor, (student, teacher, (teacher**2).mean(2), weight, bias)))
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_the_objective_weights_each_loss_by_its_lambda(case):
    c = case("dsn", lambda_domain=2, lambda_reconstruction=3, lambda_difference=5, lambda_mcc=7)
    total, parts = c.objective(c.batch, PROGRESS)
    weights = {"label": 1, "domain": 2, "reconstruction": 3, "difference": 5, "mcc": 7}
    assert total.item() == close(sum(weight * parts[name].item() for name, weight in weights.items()))
    assert list(c.objective(c.batch, 0.05)[1]) == ["label", "mcc"]  # DSN's own losses wait for the warm-up
