"""VPN on a problem: it learns from the rewards of the actions that it takes, and plans without calling `step`."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, layer_norm, silu

from dagplan.core.errors import InputError
from dagplan.core.packed import Packed
from dagplan.graph.attributes import array
from dagplan.problems.episodes import Episodes, Seen
from dagplan.problems.fitted import Fitted
from dagplan.problems.lookahead import Lookahead
from dagplan.problems.network import Reader
from dagplan.problems.policy import ProblemPolicy, check_own_encoder
from dagplan.problems.running import Moment, Player, Runs, Scorer, run
from dagplan.problems.simulator import Simulator, State
from dagplan.problems.tickets import read_tickets
from dagplan.vpn.learning import Decisions, Experience, Outcome, decide, joined, search
from dagplan.vpn.planner import take
from dagplan.vpn.policy import Actor, Architecture, SearchPolicy, Trajectories

DISASTER = 4.0  # typical wrong turns


class Latent(NamedTuple):
    """S abstract states."""

    node: Tensor  # [S] the decision that each descends from
    hidden: Tensor  # [S, width]
    mask: Tensor  # [S, A] the actions allowed: truly at the root, and below it as the model predicts


class LatentModel(nn.Module):
    """The four modules of a VPN, and a fifth that predicts which actions an imagined state allows."""

    at_once = 4096

    def __init__(self, fitted: Fitted, width: int) -> None:
        super().__init__()
        actions = len(fitted.outline.actions)
        self.reader = Reader(fitted.outline, fitted.scaling, width)
        self.encoder = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
        self.action = nn.Embedding(actions, width)
        self.mix = nn.Linear(width, width)
        self.transition = nn.Linear(width, width)
        self.outcome = nn.Linear(width, 2)
        self.worth = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1))
        self.allows = nn.Linear(width, actions)
        nn.init.zeros_(self.allows.weight)
        nn.init.constant_(self.allows.bias, 3.0)
        with torch.no_grad():
            self.outcome.bias[1] = 3.0  # Most steps are not the last.

    def encode(self, state: Tensor, context: Tensor, mask: Tensor) -> Latent:
        hidden = self.encoder(self.reader(state, context))
        return Latent(torch.arange(len(mask), device=mask.device), layer_norm(hidden, hidden.shape[1:]), mask)

    def actions(self, states: Latent) -> tuple[Tensor, Tensor]:
        parent, action = states.mask.nonzero(as_tuple=True)
        return parent, action

    def step(self, states: Latent, action: Tensor) -> tuple[Latent, Outcome]:
        mixed = silu(self.mix(states.hidden) + self.action(action))
        hidden = layer_norm(states.hidden + self.transition(mixed), states.hidden.shape[1:])
        reward, goes_on = self.outcome(mixed).float().unbind(dim=1)
        allowed = self.allows(hidden.detach())
        mask = allowed >= allowed.amax(dim=1, keepdim=True).clamp(max=0)
        return Latent(states.node, hidden, mask), Outcome(reward, torch.ones_like(reward), goes_on)

    def value(self, states: Latent) -> Tensor:
        return self.worth(states.hidden).squeeze(1).float()


class LatentPolicy(ProblemPolicy, SearchPolicy):
    def build_network(self, architecture: Architecture) -> nn.Module:
        check_own_encoder(architecture.encoder, architecture.encoder_options)
        return LatentModel(self.fitted, 2 * architecture.width)

    def encoders(self) -> list[nn.Module]:
        return [self.network.reader, self.network.encoder]

    @property
    def starts_blind(self) -> bool:
        return True

    def check_exact_values(self, task: Any) -> None:
        raise InputError("VPN learns a problem from experience alone; leave exact_values off.")

    def player(self, lookahead: Lookahead | None) -> Player:
        return Planner(self, self.network, self.actor)

    @torch.inference_mode()
    def weigh(
        self, simulator: Simulator, state: State, values: np.ndarray, mask: np.ndarray, seen: Seen
    ) -> tuple[np.ndarray, np.ndarray]:
        context = self.context(self.network.reader, seen)
        allowed = torch.as_tensor(mask, device=context.device)
        q = Planner(self, self.network, self.actor).scores(self.tensor(values), context, allowed)
        return q, q * self.reward_scale

    def batch_scores(self, graphs: Packed, task: Any) -> dict[str, float]:
        """By a plan of one level, since a deeper one would cost more than the training between."""
        bench = task.bench(self.spec)
        episodes = bench.pool.episodes(read_tickets(graphs)[1], real=True)
        planner = Planner(self, self.network, self.actor._replace(branching=[1]))
        return {"reward": float(run(bench.simulator, episodes, planner).total.mean())}

    def explore(self, graphs: Packed, task: Any, actor: Actor, unroll: int, exact_values: bool) -> Trajectories:
        bench = task.bench(self.spec)
        episodes = bench.pool.episodes(read_tickets(graphs)[1], real=True)
        explorer = Explorer(self, self.target, actor)
        with torch.no_grad():
            runs = run(bench.simulator, episodes, explorer)

        # Decisions are in the order of `Episodes.seen`: the first step of every episode, then the second.
        reward = self._learned_rewards(runs.reward.T.ravel())
        following = torch.arange(len(reward), device=reward.device) + len(episodes)
        following[-len(episodes) :] = -1
        experience = Experience(joined(explorer.decisions), reward, torch.ones_like(reward), following)
        context = self.context(self.network.reader, episodes.seen(0, episodes.longest))
        states = self.network.encode(torch.cat(explorer.states), context, torch.cat(explorer.masks))
        with torch.no_grad():
            second_try = self._second_try(bench.simulator, episodes, runs, experience, states.mask, actor.gamma)
        return Trajectories(states, experience, second_try, encoder_loss=self._mask_loss(states, experience))

    def _learned_rewards(self, reward: np.ndarray) -> Tensor:
        """In typical wrong turns, with disasters on a log scale: the Huber loss would never fit them as they are."""
        return self.tensor(DISASTER * np.arcsinh(reward / (DISASTER * self.reward_scale)))

    def _second_try(
        self, simulator: Simulator, episodes: Episodes, runs: Runs, first: Experience, mask: Tensor, gamma: float
    ) -> Experience:
        """Another action from each state, for one step.

        It then shares the first try's future, so its reward includes how much more its own next state is worth.
        """
        count = len(episodes)
        step, episode = np.divmod(np.arange(len(mask)), count)
        reached = {name: values.T.ravel() for name, values in runs.state.items()}
        before = {name: np.append(episodes.start[name], values[:-count]) for name, values in reached.items()}
        lots = torch.rand(mask.shape, device=mask.device).scatter(1, first.decisions.action[:, None], -1.0)
        action = lots.masked_fill(~mask, -2.0).argmax(dim=1)
        after, reward = simulator.step(before, array(action), episodes.row(episode, step))

        context = self.context(self.target.reader, episodes.seen(0, episodes.longest))[first.following]
        own, shared = (
            self.target.value(self.target.encode(self.state_tensor(state, len(mask)), context, mask))
            for state in (after, reached)
        )
        gain = (first.following >= 0) * gamma * (own - shared)
        paid = self._learned_rewards(reward)
        return first._replace(decisions=first.decisions._replace(action=action), reward=paid + gain)

    def _mask_loss(self, states: Latent, experience: Experience) -> Tensor:
        """What each imagined state allows, against what the real one did."""
        going = (experience.following >= 0).nonzero()[:, 0]
        if states.mask.all():
            going = going[:1]  # There is nothing to learn, but DDP needs every weight in the loss.
        with torch.no_grad():
            after, _ = self.network.step(take(states, going), experience.decisions.action[going])
        predicted = self.network.allows(after.hidden).float()
        truth = states.mask[experience.following[going]].float()
        return binary_cross_entropy_with_logits(predicted, truth, reduction="sum") / truth.shape[1]


class Planner:
    """A player whose scores are Q_d, from a search in `model`."""

    def __init__(self, policy: ProblemPolicy, model: LatentModel, actor: Actor) -> None:
        self.policy = policy
        self.model = model
        self.actor = actor

    def __call__(self, seen: Seen) -> Scorer:
        context = self.policy.context(self.model.reader, seen)

        def score(now: Moment) -> np.ndarray:
            state = self.policy.state_tensor(now.state, len(now.mask))
            return self.scores(state, context[now.decision], torch.as_tensor(now.mask, device=state.device))

        return score

    def scores(self, state: Tensor, context: Tensor, mask: Tensor) -> np.ndarray:
        """[N, A], with -inf for what is not allowed or was not searched."""
        roots = self.model.encode(state, context, mask)
        q = torch.cat([levels[0].q for levels in search(self.model, roots, self.actor.branching, self.actor.gamma)])
        return array(q.new_full(mask.shape, -torch.inf).masked_scatter(mask, q))


class Explorer(Planner):
    """It acts epsilon-greedily, and keeps what it saw and decided."""

    def __init__(self, policy: ProblemPolicy, model: LatentModel, actor: Actor) -> None:
        super().__init__(policy, model, actor)
        self.states: list[Tensor] = []
        self.masks: list[Tensor] = []
        self.decisions: list[Decisions] = []

    def scores(self, state: Tensor, context: Tensor, mask: Tensor) -> np.ndarray:
        plans = search(self.model, self.model.encode(state, context, mask), self.actor.branching, self.actor.gamma)
        decisions = joined(decide(levels[0], self.actor.epsilon) for levels in plans)
        self.states.append(state)
        self.masks.append(mask)
        self.decisions.append(decisions)
        return np.eye(mask.shape[1])[array(decisions.action)]
