"""An MLP in Keras with Adam, for a number of epochs."""

import keras
from data import arguments, clothes, show

DEFAULTS = {"batch_size": 32, "lr": 0.001, "epochs": 10}

if __name__ == "__main__":
    args = arguments(**DEFAULTS)
    keras.utils.set_random_seed(args.seed)
    layers = [keras.layers.Dense(128, "relu"), keras.layers.Dense(10, "softmax")]
    model = keras.Sequential([keras.Input((14, 14)), keras.layers.Flatten(), *layers])
    model.compile(
        keras.optimizers.Adam(args.lr), "sparse_categorical_crossentropy", metrics=["acc"]
    )
    model.fit(*clothes("train", 30000, 14), args.batch_size, args.epochs, verbose=0)
    show(accuracy=model.evaluate(*clothes("t10k", 10000, 14), 1000, verbose=0)[1])
