"""MaskablePPO from sb3-contrib on the routing task, with many trips stepped at once in numpy."""

import time

import gymnasium as gym
import numpy as np
import torch
from exchange import serve
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import VecEnv


class Trips(VecEnv):
    """`view` is [N, roads, features]; `target` and `reward` are [N, roads], with a target of -1 for no road."""

    def __init__(self, view: np.ndarray, target: np.ndarray, reward: np.ndarray, roots: np.ndarray, count: int) -> None:
        self.view, self.target, self.reward, self.roots = view.reshape(len(view), -1), target, reward, roots
        self.rng, self.render_mode = np.random.default_rng(0), None
        super().__init__(
            count, gym.spaces.Box(-np.inf, np.inf, self.view.shape[1:]), gym.spaces.Discrete(view.shape[1])
        )

    def reset(self) -> np.ndarray:
        self.at = self.rng.choice(self.roots, self.num_envs)
        return self.view[self.at]

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> tuple:
        reward, self.at = self.reward[self.at, self.actions], self.target[self.at, self.actions]
        done = self.target[self.at, 0] < 0
        self.at[done] = self.rng.choice(self.roots, done.sum())
        return self.view[self.at], reward, done, [{}] * self.num_envs

    def env_method(self, name: str, *args: object, **kwargs: object) -> np.ndarray:
        return self.target[self.at] >= 0  # The action masks are all that is asked for.

    def get_attr(self, name: str, indices: object = None) -> list:
        return [getattr(self, name, None)] * self.num_envs

    def env_is_wrapped(self, *args: object, **kwargs: object) -> list[bool]:
        return [False] * self.num_envs

    def set_attr(self, *args: object, **kwargs: object) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass


def job(seconds: float, settings: dict, test_view: np.ndarray, test_target: np.ndarray, **train: np.ndarray) -> dict:
    """The CPU seconds of training at each of twenty stops, and the road [20, N] then chosen at each test node."""
    settings, used, times, choices = dict(settings), 0.0, [], []
    rate, env = settings.pop("learning_rate"), Trips(**train, count=256)
    model = MaskablePPO(
        "MlpPolicy", env, lambda _: rate * max(0.02, 1 - used / seconds), n_steps=32, seed=0, **settings
    )
    while used < seconds:
        start = time.process_time()
        model.learn(model.n_steps * env.num_envs, reset_num_timesteps=False)
        used += time.process_time() - start
        if used >= seconds * (len(times) + 1) / 20:
            masks = (test_target >= 0) | (test_target[:, :1] < 0)
            with torch.no_grad():
                chosen, _ = model.predict(test_view.reshape(len(masks), -1), action_masks=masks, deterministic=True)
            times.append(used)
            choices.append(chosen)
    return {"seconds": times, "choices": np.stack(choices)}


if __name__ == "__main__":
    serve(job)
