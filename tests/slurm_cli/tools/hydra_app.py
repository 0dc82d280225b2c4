import os
import subprocess
import time
from pathlib import Path

import hydra
from common import OUTLAST
from hydra.core.config_store import ConfigStore

ConfigStore.instance().store("config", {"case": "", "n": 0})


@hydra.main(version_base=None, config_name="config")
def main(config):
    Path(f"{config.case}-{config.n}").write_text(os.environ["SLURM_JOB_ID"] + "\n")
    if config.case == "fail":
        raise ValueError("it went wrong")
    if config.case == "late":  # submitit's warning comes at once, and ends it
        subprocess.run(OUTLAST.replace("1s", "91s"), shell=True)
    if config.case == "cancel":
        time.sleep(1000)


if __name__ == "__main__":
    main()
