"""A reward of your own. With this file in the current folder, add it to those of a config, and give them half
of the steps. This is one line:

seqrl fit --config config.yaml --model.objective.schedule.likelihood_share 0.5
    --model.objective.rewards+=own_reward.FitsOnScreen --model.objective.rewards.limit 40
"""

from seqrl.records import Example
from seqrl.rewards import Reward


class FitsOnScreen(Reward):
    """1 for an output of at most `limit` characters, and less for a longer one. It is logged as fits_on_screen."""

    def __init__(self, limit: int = 60, weight: float = 1.0):  # the command line reads the annotations
        super().__init__(weight)
        self.limit = limit

    def score(self, examples, hypotheses):
        return [self.limit / max(self.limit, len(text)) for text in hypotheses]


if __name__ == "__main__":  # to try a reward, give it a list of outputs for each example
    print(FitsOnScreen(limit=6)([Example("Good morning")], [["Morgen", "Guten Morgen"]]).total)
