"""The agents. DQN, Rainbow and BTR are three configs of `QAgent`."""

from rl.agents.a2c import A2CAgent
from rl.agents.base import Agent
from rl.agents.pqn import PQNAgent
from rl.agents.q import QAgent
from rl.agents.staggered import StaggeredA2CAgent
from rl.config.sections import A2CConfig, Config, PQNConfig
from rl.training.collector import Collector


def build_agent(collector: Collector, config: Config) -> Agent:
    if isinstance(config.agent, A2CConfig):
        return (A2CAgent if config.agent.groups == 1 else StaggeredA2CAgent)(collector, config, config.agent)
    if isinstance(config.agent, PQNConfig):
        return PQNAgent(collector, config, config.agent)
    assert config.replay is not None  # `Config` refuses a Q agent without one.
    return QAgent(collector, config, config.agent, config.replay)
