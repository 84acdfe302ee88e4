"""Linear models of faint 16 x 16 images, whose faults are built in, for the tests of the audit."""

import csv

import torch

import misrank as package

SIDE, CLASS_COUNT = 16, 16


def embed_honestly(images):
    return torch.nn.functional.avg_pool2d(images - 128 / 255, 4).flatten(1)


def embed_coarsely(images):
    """Averages four times as many pixels, and has a quarter of the features."""
    return torch.nn.functional.avg_pool2d(images - 128 / 255, 8).flatten(1)


def with_gradient_of(other):
    return lambda images: other(images) + (embed_honestly(images) - other(images)).detach()


def run_audit(functions, data, out="audit", **options):
    functions = functions if isinstance(functions, dict) else {"model": functions}
    models = [package.Model(encode_image=function, image_size=SIDE, name=name) for name, function in functions.items()]
    return package.audit(models, data, out, **{"batch": 32, **options})


def get_finding_kinds(results, name="model"):
    return {finding.kind for finding in results.findings if finding.model == name}


def read_table(path):
    with path.open() as file:
        return list(csv.DictReader(file))
