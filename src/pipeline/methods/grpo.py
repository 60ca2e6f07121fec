"""Multi-turn GRPO, from the base model or a trained cell.

Departures from the Early Experience setup: the penalty for a malformed reply applies to its episode's
return, and a group whose returns are all equal is excluded, so that it does not dilute the token mean.
"""

import statistics
from functools import partial
from itertools import batched, chain
from typing import Any, Literal

from pydantic import Field
lazy from torch import Tensor

from pipeline.agents.context import RolloutContext
from pipeline.agents.rollout import EnvError, Rollout, count_env_steps, run_rollout
from pipeline.common.progress import track_progress
from pipeline.common.seeds import create_rng, derive_seed
from pipeline.experience.collection import Experience
from pipeline.methods.base import Method
from pipeline.model.generation.requests import GenerationError
from pipeline.model.tokenization.stream import Example
from pipeline.records import Episode
lazy from pipeline.model.training.trainer import Trainer

REWARD_SCALE = 10
STD_EPSILON = 1e-4


def compute_advantages(returns: list[float]) -> list[float]:
    """Standardize the returns of a group of at least two episodes. Equal returns give zeros."""
    mean, std = statistics.mean(returns), statistics.stdev(returns)
    return [(episode_return - mean) / (std + STD_EPSILON) for episode_return in returns]


def compute_grpo_loss(log_probs: Tensor, loss_inputs: dict[str, Tensor], clip: float, kl: float) -> Tensor:
    """Return each token's clipped surrogate loss, plus `kl` times the k3 estimate of the KL divergence."""
    ratio = (log_probs - loss_inputs.get("old_per_token_logps", log_probs.detach())).exp()
    advantage = loss_inputs["advantage"]
    loss = -(ratio * advantage).minimum(ratio.clamp(1 - clip, 1 + clip) * advantage)
    if kl:
        log_ratio = loss_inputs["ref_per_token_logps"] - log_probs
        loss = loss + kl * (log_ratio.exp() - log_ratio - 1)
    return loss


class Grpo(Method):
    family = "rl"
    trains = True
    learns_online = True
    # The base model needs a one-shot example of the reply format.
    agent_defaults = {"example": True, "history": 2, "remembers_thoughts": False}
    training_defaults = {"lr": 3e-6}

    iterations: int = Field(150, ge=1)
    goals: int = Field(16, ge=1, description="Goals per iteration")
    group_size: int = Field(8, ge=2, description="Rollouts per goal, at temperature 1")
    updates_per_iteration: int = Field(
        1, ge=1, description="Minibatches; clipping applies from the second on"
    )
    reward: Literal["success", "score"] = Field("success", description="10 for success, or 10 x the reward")
    malformed_penalty: float = Field(0.1, ge=0, description="Subtracted per reply without an action")
    clip: float = Field(0.2, gt=0, description="Clipping range of the probability ratio")
    kl: float = Field(0.01, ge=0, description="Weight of the KL divergence from the initial policy")
    check_every: int = Field(10, ge=1, description="Iterations between evaluations on validation goals")
    check_goals: int = Field(100, ge=1, description="Validation goals per evaluation")

    def train(self, context: RolloutContext, trainer: Trainer, experience: Experience) -> list[Episode]:
        reference_weights = trainer.copy_trainable_weights()
        if state := context.checkpoint.load():
            trainer.load_state_dict(state["trainer"])
            context.load_state_dict(state["context"])
        validation_episodes = state["validation_episodes"] if state else self.evaluate_policy(context, 0)

        def get_state() -> dict[str, Any]:
            return {
                "trainer": trainer.state_dict(),
                "context": context.state_dict(),
                "validation_episodes": validation_episodes,
            }

        first_iteration = len(trainer.updates) // self.updates_per_iteration + 1
        for iteration in track_progress(range(first_iteration, self.iterations + 1), "GRPO", "iteration"):
            context.backend.reset_prefix_cache()
            context_state = context.state_dict()
            try:
                rollouts = self.collect_rollouts(context, iteration)
            except EnvError, GenerationError:  # save the finished iterations
                context.load_state_dict(context_state)
                context.checkpoint.save_checkpoint(get_state())
                raise
            self.update_policy(trainer, self.build_example_groups(context, rollouts), reference_weights)
            mean_reward = statistics.mean(rollout.episode.reward or 0.0 for rollout in rollouts)
            for update in trainer.updates[-self.updates_per_iteration :]:
                update.reward = mean_reward
            if iteration % self.check_every == 0 or iteration == self.iterations:
                validation_episodes.extend(self.evaluate_policy(context, iteration))
            context.checkpoint.maybe_save_checkpoint(get_state)
        trainer.updates[-1].kept = True
        return validation_episodes

    def collect_rollouts(self, context: RolloutContext, iteration: int) -> list[Rollout]:
        """Return `group_size` consecutive rollouts for each sampled training goal."""
        train_goals = context.env.goals("train")
        goals = create_rng(context.seed, iteration).sample(train_goals, min(self.goals, len(train_goals)))
        rollouts = context.run(
            run_rollout(
                context.env,
                goals[index // self.group_size],
                context.stream_agent(self.agent),
                context.max_steps,
                temperature=1.0,
                seed=derive_seed(context.seed, iteration, index),
            )
            for index in range(len(goals) * self.group_size)
        )
        context.counts["env_steps"] += count_env_steps([rollout.episode for rollout in rollouts])
        return rollouts

    def compute_return(self, episode: Episode) -> float:
        reward = float(bool(episode.success)) if self.reward == "success" else episode.reward or 0.0
        malformed_count = sum(turn.action is None for turn in episode.turns)
        return REWARD_SCALE * reward - self.malformed_penalty * malformed_count

    def build_example_groups(self, context: RolloutContext, rollouts: list[Rollout]) -> list[list[Example]]:
        """For each group whose returns vary, return its replies as examples with their episode's advantage."""
        example_groups = []
        for group in batched(rollouts, self.group_size, strict=True):
            advantages = compute_advantages([self.compute_return(rollout.episode) for rollout in group])
            context.counts["groups"] += 1
            context.counts["groups_without_variance"] += not any(advantages)
            if not any(advantages):
                continue
            examples = []
            for rollout, advantage in zip(group, advantages, strict=True):
                for sample in rollout.samples:
                    examples.append(example := sample.to_example())
                    example.loss_inputs["advantage"] = [advantage] * len(sample.token_ids)
            example_groups.append(examples)
        return example_groups

    def update_policy(
        self, trainer: Trainer, groups: list[list[Example]], reference_weights: dict[str, Tensor]
    ) -> None:
        examples = list(chain.from_iterable(groups))

        def store_log_probs(name: str) -> None:
            for example, log_probs in zip(examples, trainer.compute_log_probs(examples), strict=True):
                example.loss_inputs[name] = log_probs

        if examples and self.kl:
            # Loading the initial adapter temporarily avoids a second copy of the model.
            current_weights = trainer.copy_trainable_weights()
            trainer.load_trainable_weights(reference_weights)
            store_log_probs("ref_per_token_logps")
            trainer.load_trainable_weights(current_weights)
        if examples and self.updates_per_iteration > 1:
            # Recomputed, because the back end's log-probabilities differ from the trainer's by rounding.
            store_log_probs("old_per_token_logps")
        for minibatch_index in range(self.updates_per_iteration):
            minibatch = list(chain.from_iterable(groups[minibatch_index :: self.updates_per_iteration]))
            trainer.step(minibatch, "grpo", loss=partial(compute_grpo_loss, clip=self.clip, kl=self.kl))

    def evaluate_policy(self, context: RolloutContext, iteration: int) -> list[Episode]:
        goals = context.env.goals("validation")[: self.check_goals]
        episodes = context.run(self.episode(context, goal) for goal in goals)
        for episode in episodes:
            episode.iteration = iteration
        return episodes


METHOD = Grpo
