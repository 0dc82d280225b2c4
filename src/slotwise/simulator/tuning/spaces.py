"""MOVED to slotwise.simulator.search_spaces"""

from slotwise.simulator.search_spaces import own_space as own_space  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.search_spaces import ranks_people as ranks_people  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.search_spaces import slurm_space as slurm_space  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.search_spaces import maui_space as maui_space  # noqa  # isort: skip  # fmt: skip  # MOVED
