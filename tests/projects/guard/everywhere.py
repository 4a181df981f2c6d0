"""Does every act in every place, prints how each went, and then trains."""

import argparse
import json
import os

from acts import ACTS


def main():
    import torch

    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--out")
    args = parser.parse_args()
    os.environ["TORCH_HOME"] = "models"
    with open("places.json") as file:
        places = json.load(file)
    for place, folder in places.items():
        folder = os.path.expandvars(os.path.expanduser(folder)).replace("OUT", args.out)
        for name, act in ACTS.items():
            try:
                act(folder)
                outcome = "done"
            except Exception as error:
                outcome = repr(error)
            print(json.dumps(["act", place, name, outcome]))
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    while True:
        model(torch.ones(args.batch_size, 4)).sum().backward()
        optimizer.step()


if __name__ == "__main__":
    main()
