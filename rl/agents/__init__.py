"""The agents. DQN and Rainbow are two configs of `QAgent`."""

from rl.agents.a2c import A2CAgent
from rl.agents.base import Agent
from rl.agents.q import QAgent
from rl.collector import Collector
from rl.config import A2CConfig, Config


def build_agent(collector: Collector, config: Config) -> Agent:
    if isinstance(config.agent, A2CConfig):
        return A2CAgent(collector, config, config.agent)
    assert config.replay is not None  # `Config` refuses a Q agent without one.
    return QAgent(collector, config, config.agent, config.replay)
