"""Train a model: python train.py dataset=cifar aug=strong"""

import sys

from pipelines.commands import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
