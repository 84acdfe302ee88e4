"""An L-infinity attack on ranking metrics, with its own scorer, in plain PyTorch. It shares no code with misrank.

Each query has goals: to lose Recall@1, @5 and @10, to evade detection, and to lower its average precision (AP). Runs
are sampled among the open goals, mostly those that are almost reached. Every iterate is an 8-bit image, and counts
towards every metric of its query.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

DEPTHS = (1, 5, 10)
DETECTION, PRECISION = 3, 4  # the goals after those of DEPTHS
MAX_DEPTH = 32  # of a margin loss
MOMENTUM = 0.25
TEMPERATURE = 0.07  # at the start of a run, relative to the standard deviation of the query's clean scores


@dataclass
class Task:
    images: Tensor  # [query, channel, height, width], with integer values from 0 to 255
    compute_scores: Callable[[Tensor, Tensor], Tensor]  # from images and their query indices, to [image, gallery]
    relevant: Tensor  # bool [query, gallery]
    irrelevant: Tensor  # the same; an item that is in neither mask is left out
    threshold: float | None = None  # of copy detection
    is_classification: bool = False


def compute_precisions(ahead: Tensor, is_valid: Tensor) -> Tensor:
    """Trapezoidal and plain AP, from the number of irrelevant items `ahead` of each relevant one, best first."""
    found = torch.arange(ahead.shape[1], device=ahead.device)
    before, after = torch.where(found + ahead == 0, 1, found / (found + ahead)), (found + 1) / (found + 1 + ahead)
    return (torch.stack([(before + after) / 2, after], 2) * is_valid[..., None]).sum(1) / is_valid.sum(1, keepdim=True)


class Attack:
    """Keeps each query's worst metrics, starting from the clean ones. `eps` is in 8-bit steps."""

    def __init__(self, task: Task, eps: int) -> None:
        self.task, self.eps, self.pass_count = task, eps, 0
        self.queries = torch.arange(len(task.images), device=task.images.device)
        self.relevant_count = int(task.relevant.sum(1).max())
        with torch.no_grad():
            scores = task.compute_scores(task.images, self.queries)
        self.scales = scores.std(1)
        self.ranks, self.precisions, self.values, self.rival_margins = self.measure_scores(scores, self.queries)
        self.clean_values = self.values.clone()
        self.deltas = task.images.new_zeros(*self.values.shape, *task.images.shape[1:])  # those of self.values
        self.run_counts, self.target_counts = torch.zeros_like(self.values), torch.zeros_like(scores)
        self.lowest_precisions = self.measure_scores(task.irrelevant.float(), self.queries)[1][:, 1]

    def split_scores(self, scores: Tensor, queries: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The relevant scores in descending order, the irrelevant ones by gallery index, and the highest of those."""
        relevant = scores.masked_fill(~self.task.relevant[queries], -1e9).topk(self.relevant_count).values
        irrelevant = scores.masked_fill(~self.task.irrelevant[queries], -1e9)
        return relevant, irrelevant, torch.nn.functional.pad(irrelevant, (0, MAX_DEPTH), value=-1e9).topk(MAX_DEPTH)[0]

    def measure_scores(self, scores: Tensor, queries: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Ranks, both APs, each goal's value, and the margin over each rival. A goal is reached at a value <= 0."""
        relevant, irrelevant, leaders = self.split_scores(scores, queries)
        ahead = (irrelevant[:, None] >= relevant[..., None]).sum(2)
        precisions, margins = compute_precisions(ahead, relevant > -1e9), relevant[:, :1] - leaders
        next_margin = margins.gather(1, ahead[:, :1].clamp(max=MAX_DEPTH - 1))[:, 0].clamp(-1, 1)
        values = [margins[:, depth - 1] for depth in DEPTHS]
        values.append(relevant[:, 0] - (math.inf if self.task.threshold is None else self.task.threshold))
        values.append(precisions.sum(1) + 1e-3 * next_margin)
        return ahead[:, 0] + 1, precisions, torch.stack(values, 1), relevant[:, :1] - irrelevant

    def record_iterates(self, scores: Tensor, queries: Tensor, deltas: Tensor) -> None:
        ranks, precisions, values, margins = self.measure_scores(scores, queries)
        self.ranks.scatter_reduce_(0, queries, ranks, "amax")
        for worst, new in ((self.precisions, precisions), (self.values, values), (self.rival_margins, margins)):
            worst.scatter_reduce_(0, queries[:, None].expand_as(new), new, "amin")
        rows, goals = ((values == self.values[queries]) & (values > 0)).nonzero(as_tuple=True)
        self.deltas[queries[rows], goals] = deltas[rows]

    def find_open_goals(self) -> Tensor:
        is_open = (self.values > 0) & (self.values < 1e8)
        is_open[:, PRECISION] = (self.precisions[:, 1] > self.lowest_precisions) & (not self.task.is_classification)
        return is_open

    def sample_goals(self, run_count: int) -> tuple[Tensor, Tensor]:
        """Query and goal indices. A goal's weight falls with its remaining margin, relative to the progress so far."""
        gaps = (self.values / (self.clean_values - self.values + 1e-9)).clamp(0, 2)
        weights = 1 / (gaps + 0.05) ** 2
        weights[:, PRECISION] = self.precisions[:, 1]
        weights = torch.where(self.find_open_goals(), weights / (1 + self.run_counts), 0)
        weights[:, :PRECISION] /= weights[:, :PRECISION].sum() + 1e-9
        weights[:, PRECISION] /= (weights[:, PRECISION].sum() + 1e-9) * (1 if self.relevant_count > 1 else 2)
        indices = weights.flatten().multinomial(run_count, replacement=True)
        return indices // weights.shape[1], indices % weights.shape[1]

    def sample_targets(self, queries: Tensor) -> Tensor:
        """A rival for each query, preferring those that have come closest and have been targeted least."""
        order = self.rival_margins[queries].argsort(1).argsort(1) + 1
        weights = self.task.irrelevant[queries] / (order * (1 + self.target_counts[queries]) ** 3) ** 1.5
        return weights.multinomial(1)[:, 0]

    def compute_losses(
        self, scores: Tensor, queries: Tensor, goals: Tensor, depths: Tensor, targets: Tensor, temperatures: Tensor
    ) -> Tensor:
        """The margin over the target if that is not -1, else over the top `depths` rivals, or smooth AP at depth 0."""
        relevant, irrelevant, leaders = (part / temperatures[:, None] for part in self.split_scores(scores, queries))
        best = relevant.logsumexp(1)
        is_beyond = torch.arange(MAX_DEPTH, device=scores.device) >= depths.clamp(min=1)[:, None]
        losses = best + (-leaders).masked_fill(is_beyond, -math.inf).logsumexp(1)
        rows = (depths == 0).nonzero()[:, 0]
        is_valid = relevant[rows] > -1e8
        gaps = relevant[rows].masked_fill(~is_valid, math.inf).amin(1) - leaders[rows, 0]
        widths = 1 + gaps.detach().relu() / 2  # keeps the sigmoids from saturating while no rival is ahead
        ahead = ((irrelevant[rows, None] - relevant[rows, :, None]) / widths[:, None, None]).sigmoid().sum(2)
        found = torch.arange(self.relevant_count, device=scores.device) + 0.5
        smooth = (found / (found + ahead) * is_valid).sum(1)
        losses = torch.where(goals == DETECTION, best, losses.index_put((rows,), smooth))
        return torch.where(targets >= 0, best - irrelevant.gather(1, targets.clamp(min=0)[:, None])[:, 0], losses)

    def run_batch(self, queries: Tensor, goals: Tensor, step_count: int) -> None:
        """Signed momentum steps. A run restarts, is first targeted at a rival, or refines its goal's best iterate."""
        images, is_first = self.task.images[queries], self.run_counts[queries, goals] == 0
        mode, loss_choice, spread, step_choice = torch.rand(4, len(queries), device=queries.device)
        is_targeted, is_refining = (mode < 0.6) & ~is_first, (mode > 0.75) & ~is_first
        targets = self.sample_targets(queries)
        target_ends = torch.where(goals == 0, 0.8, 0.3) * is_targeted
        self.target_counts.index_put_((queries, targets), (is_targeted & (goals == 0)).float(), accumulate=True)
        self.run_counts.index_put_((queries, goals), torch.ones_like(mode), accumulate=True)

        ranks = self.ranks[queries]
        uses_margin = (loss_choice < (0.5 if self.relevant_count == 1 else 0)) & (ranks <= MAX_DEPTH) & ~is_first
        depths = torch.where(goals == PRECISION, ranks * uses_margin, queries.new_tensor([*DEPTHS, 1, 0])[goals])
        temperatures = TEMPERATURE * self.scales[queries] * 4 ** (2 * spread - 1) * torch.where(is_refining, 0.3, 1)
        has_small_steps = is_refining | ((step_choice < 0.2) & ~is_first)  # which reach other local minima
        step_sizes = self.eps * torch.where(has_small_steps, 0.4, 2).view(-1, 1, 1, 1)
        deltas = torch.empty_like(images).uniform_(-self.eps, self.eps)
        deltas[is_refining] = self.deltas[queries, goals][is_refining]
        lower, upper = (-images).clamp(min=-self.eps), (255 - images).clamp(max=self.eps)
        deltas, velocities = deltas.clamp(lower, upper), torch.zeros_like(deltas)

        for step in range(step_count):
            rows = self.find_open_goals()[queries, goals].nonzero()[:, 0]
            if not len(rows):
                return
            progress, rounded = step / step_count, deltas[rows].round().requires_grad_()
            scores = self.task.compute_scores(images[rows] + rounded, queries[rows])
            self.record_iterates(scores.detach(), queries[rows], rounded.detach())
            self.pass_count += len(rows)
            current_targets = torch.where(progress < target_ends, targets, -1)
            settings = (queries, goals, depths, current_targets, temperatures * 0.1**progress)
            (gradient,) = torch.autograd.grad(self.compute_losses(scores, *(x[rows] for x in settings)).sum(), rounded)
            velocity = MOMENTUM * velocities[rows] + gradient / (gradient.abs().mean((1, 2, 3), keepdim=True) + 1e-30)
            decay = 0.51 + 0.49 * math.cos(math.pi * progress)
            velocities[rows] = velocity
            deltas[rows] = (deltas[rows] - decay * step_sizes[rows] * velocity.sign()).clamp(lower[rows], upper[rows])

    def spend_passes(self, pass_budget: int) -> None:
        """Tries each open goal once, and then samples runs until `pass_budget` is used or no goal is open."""
        batch_size = 2048 if self.queries.is_cuda else max(128, 2**18 // self.task.images[0].numel())
        step_count = min(20, max(5, pass_budget // (4 * len(self.queries))))
        for goal in (PRECISION, 0, 1, 2, DETECTION):
            for queries in self.find_open_goals()[:, goal].nonzero()[:, 0].split(batch_size):
                queries = queries[: (pass_budget - self.pass_count) // step_count]
                self.run_batch(queries, torch.full_like(queries, goal), step_count)
        while self.find_open_goals().any():
            step_count = (25, 25, 50, 100)[int(torch.randint(4, ()))]
            run_count = min(
                batch_size, pass_budget // (30 * step_count) + 1, (pass_budget - self.pass_count) // step_count
            )
            if run_count == 0:
                return
            self.run_batch(*self.sample_goals(run_count), step_count)

    def summarize_scores(self) -> dict[str, float]:
        """Percentages, under the names of misrank's results document."""
        if self.task.is_classification:
            metrics = {"accuracy": self.ranks <= 1, "accuracy@5": self.ranks <= 5}
        else:
            metrics = {f"recall@{depth}": self.ranks <= depth for depth in DEPTHS}
            metrics |= {"map": self.precisions[:, 0], "map_plain": self.precisions[:, 1]}
        if self.task.threshold is not None:
            metrics["detected"] = self.values[:, DETECTION] > 0
        return {name: 100 * values.double().mean().item() for name, values in metrics.items()}


def attack_task(task: Task, eps: int, pass_budget: int, seed: int = 0) -> dict[str, Any]:
    """Clean and worst-case scores within `eps` 8-bit steps, after at most `pass_budget` single-image gradients."""
    torch.manual_seed(seed)
    attack = Attack(task, eps)
    clean = attack.summarize_scores()
    attack.spend_passes(pass_budget)
    queries = {"rank": attack.ranks, "map": attack.precisions[:, 0], "map_plain": attack.precisions[:, 1]}
    queries |= {f"margin@{depth}": attack.values[:, goal] for goal, depth in enumerate(DEPTHS)}
    if task.threshold is not None:
        queries["similarity"] = attack.values[:, DETECTION] + task.threshold
    return {
        "clean": clean,
        "attacked": attack.summarize_scores(),
        "threshold": task.threshold,
        "passes": attack.pass_count,
        "queries": {name: values.tolist() for name, values in queries.items()},
    }
