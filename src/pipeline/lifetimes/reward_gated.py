"""As `everything`, but thoughts and actions are supervised only if the reward reaches `threshold`."""

from pipeline.lifetimes.everything import Everything
from pipeline.model.tokenization.stream import Role


class RewardGated(Everything):
    consolidate: str = "reward_gated"

    def get_loss_weights(self, reward: float) -> dict[Role, float]:
        if reward < self.threshold:
            return self.get_observation_loss_weights()
        return super().get_loss_weights(reward)


MODE = RewardGated
