"""pyBKT's side of bkt.py: FOLDER STARTS FORGETS REPEATS. Prints the time to fit and the predictions."""

import json
import sys
import time
from pathlib import Path

import pandas as pd
from pyBKT import fit
from pyBKT.models import Model


def main(folder: Path, starts: int, forgets: bool, repeats: int) -> None:
    if not hasattr(fit, "E_step"):
        sys.exit("pyBKT was installed without its C++ code. Install a compiler, and remove its environment.")
    training, test = (pd.read_csv(folder / f"{part}.csv") for part in ("training", "test"))
    seconds = []
    for parallel in (True, False) * repeats:  # whichever is faster on this machine counts
        model, rows = Model(seed=0, num_fits=starts, parallel=parallel), training.copy()
        started = time.perf_counter()
        model.fit(data=rows, forgets=forgets)
        seconds.append(time.perf_counter() - started)
    # Rounding takes a few of its predictions just past 1.
    p = model.predict(data=test).groupby("order_id")["correct_predictions"].mean().clip(0, 1)
    print(json.dumps({"seconds": min(seconds), "p": p.tolist()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), bool(int(sys.argv[3])), int(sys.argv[4]))
