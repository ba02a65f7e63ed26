"""PPO (Schulman et al., 2017) on dagplan's own streaming simulator, as one lean loop over whole batches of videos.

The race imports it, since it needs that simulator. It gets the observations, the scaling, the random starts and the
random gains of dagplan's network, and is not charged for fitting that scaling.
"""

from typing import NamedTuple

import numpy as np
import torch
from streaming_course import Course, Point, Stopwatch
from torch import Tensor, nn

from dagplan import Timeline
from dagplan.problems.network import StateScaler

CLIP = 0.2
VALUE_WEIGHT = 0.5
MAX_GRADIENT_NORM = 0.5


class Settings(NamedTuple):
    players: int  # videos that are played at once, for each update
    minibatch: int
    epochs: int
    learning_rate: float
    gamma: float
    gae_lambda: float
    entropy: float
    width: int
    shared: bool  # whether the policy and the value have the same hidden layers
    reward_floor: float  # rewards are cut off below this, as a stall can cost hundreds
    decay_seconds: float  # the learning rate and the entropy bonus have halved by then


class Experience(NamedTuple):
    observation: Tensor  # [N, inputs]
    action: Tensor  # [N, 1]
    log_probability: Tensor  # [N]
    advantage: Tensor  # [N]
    target: Tensor  # [N] for the value


def hidden_layers(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())


class Agent(nn.Module):
    def __init__(self, course: Course, scaler: StateScaler, settings: Settings) -> None:
        super().__init__()
        self.scaler = scaler
        self.steps = course.player.steps
        inputs = 2 * len(course.fields) + 2
        self.actor = hidden_layers(inputs, settings.width)
        self.critic = None if settings.shared else hidden_layers(inputs, settings.width)
        self.policy_head = nn.Linear(settings.width, len(course.player.bitrates))
        self.value_head = nn.Linear(settings.width, 1)
        nn.init.zeros_(self.policy_head.weight)
        nn.init.zeros_(self.policy_head.bias)

    def observe(self, fields: Tensor, step: int) -> Tensor:
        left = self.steps - step
        timing = torch.tensor([2 * left / self.steps - 1, 2 / left])
        return torch.cat([self.scaler(fields), timing.expand(len(fields), 2)], dim=1)

    def logits(self, fields: Tensor, step: int) -> Tensor:
        return self.policy_head(self.actor(self.observe(fields, step)))

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """Log probabilities [N, A] and values [N]."""
        hidden = self.actor(observation)
        for_value = hidden if self.critic is None else self.critic(observation)
        return self.policy_head(hidden).log_softmax(dim=1), self.value_head(for_value).squeeze(1)


@torch.no_grad()
def play(course: Course, traces: Timeline, agent: Agent, settings: Settings, rng: np.random.Generator) -> Experience:
    """Whole videos, with generalised advantages. Rewards are scaled so that returns are of the order of 1."""
    traces = traces.take(rng.integers(len(traces.series), size=settings.players))
    state = course.begin(traces, rng)
    noise = rng.gumbel(size=(agent.steps, settings.players, len(course.player.bitrates)))
    observations = []
    actions = np.empty(noise.shape[:2], dtype=np.int64)
    rewards = np.empty(noise.shape[:2], dtype=np.float32)
    for step in range(agent.steps):
        observations.append(agent.observe(course.visible(state), step))
        logits = agent.policy_head(agent.actor(observations[-1])).numpy()
        actions[step] = (logits + noise[step]).argmax(axis=1)
        state, rewards[step] = course.player.step(state, course.player.bitrates[actions[step]], traces)
    rewards = np.maximum(rewards, settings.reward_floor) / (settings.gamma ** np.arange(agent.steps)).sum()

    observation = torch.cat(observations)
    log_probabilities, value = agent(observation)
    values = value.numpy().reshape(rewards.shape)
    advantages = (rewards - values).astype(np.float32)
    for step in reversed(range(agent.steps - 1)):
        advantages[step] += settings.gamma * (values[step + 1] + settings.gae_lambda * advantages[step + 1])
    advantage = torch.from_numpy(advantages).flatten()
    action = torch.from_numpy(actions).reshape(-1, 1)
    normalised = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    return Experience(
        observation, action, log_probabilities.gather(1, action).squeeze(1), normalised, advantage + value
    )


def loss(agent: Agent, batch: Experience, entropy_weight: float) -> Tensor:
    log_probabilities, value = agent(batch.observation)
    ratio = (log_probabilities.gather(1, batch.action).squeeze(1) - batch.log_probability).exp()
    gain = torch.minimum(ratio * batch.advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * batch.advantage)
    entropy = -(log_probabilities.exp() * log_probabilities).sum(dim=1)
    return VALUE_WEIGHT * nn.functional.mse_loss(value, batch.target) - (gain + entropy_weight * entropy).mean()


def learn(settings: Settings, seed: int, watch: Stopwatch) -> list[Point]:
    """From reading the traces until `watch` ends the run."""
    course = Course(watch.course.folder)
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    traces = course.traces("train")
    agent = Agent(course, StateScaler(watch.course.scaling), settings)
    weights = list(agent.parameters())
    optimizer = torch.optim.Adam(weights, eps=1e-5, fused=True)
    while True:
        decay = 1 / (1 + watch.seconds / settings.decay_seconds)
        optimizer.param_groups[0]["lr"] = settings.learning_rate * decay
        experience = play(course, traces, agent, settings, rng)
        count = len(experience.action)
        for _ in range(settings.epochs):
            for rows in torch.randperm(count).chunk(max(round(count / settings.minibatch), 1)):
                batch = Experience(*(column.index_select(0, rows) for column in experience))
                optimizer.zero_grad()
                loss(agent, batch, settings.entropy * decay).backward()
                nn.utils.clip_grad_norm_(weights, MAX_GRADIENT_NORM, foreach=True)
                optimizer.step()
        if not watch.goes_on(agent.logits):
            return watch.curve
