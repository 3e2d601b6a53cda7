"""mobile-env's small central scenario, made to follow `reset(seed=...)`.

As shipped, its users' movement keeps the seed that it was built with, so every copy flies the same episodes.
"""

import gymnasium as gym
from mobile_env.scenarios.small import MComSmall


class Seeded(MComSmall):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.movement.seed, self.movement.rng = seed, None
        return super().reset(seed=seed, options=options)


gym.register("MobileSmall-v0", Seeded)
