"""TensorFlow loops of the user's own, in several styles."""

# AutoGraph has no `strict` for `zip` in older releases.
# ruff: noqa: B905

import argparse

import numpy as np
import tensorflow as tf

STYLES = ["graph", "eager", "xla", "any_size", "branch", "gan", "by_hand", "whole_epoch", "fit"]
parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--accumulation-steps", type=int, default=1)
parser.add_argument("--learning-rate", type=float, default=0.05)
parser.add_argument("--epochs", type=int, default=1000)
parser.add_argument("--rows", type=int, default=1000)
parser.add_argument("--style", choices=STYLES, default="graph")
parser.add_argument("--policy", default="float32")
parser.add_argument("--slices", action="store_true")
args = parser.parse_args()

keras = tf.keras
keras.mixed_precision.set_global_policy(args.policy)
inputs = np.random.default_rng(0).standard_normal((args.rows, 12), "float32")
labels = inputs[:, :3].argmax(1)
rows = tf.data.Dataset.from_tensor_slices((inputs, labels))
training, validation = rows.shuffle(args.rows).batch(args.batch_size), rows.take(100).batch(50)


def network(outputs):
    hidden = [keras.layers.Dense(20, "tanh"), keras.layers.Dropout(0.2)]
    return keras.Sequential([*hidden, keras.layers.Dense(outputs, dtype="float32")])


def batches():
    if not args.slices:
        return training
    starts = range(0, args.rows, args.batch_size)
    return [(inputs[at : at + args.batch_size], labels[at : at + args.batch_size]) for at in starts]


def loss_of(logits, y):
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))


def plain_step(x, y):
    with tf.GradientTape() as tape:
        loss = loss_of(model(x, training=True), y)
        # Only AutoGraph can trace this.
        if loss > 1000:
            loss = loss / 2
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))


def branch_step(x, y):
    with tf.GradientTape() as tape:
        loss = loss_of(model(x, training=True), y) / args.accumulation_steps
    for total, gradient in zip(totals, tape.gradient(loss, model.trainable_variables)):
        total.assign_add(gradient)
    if passes.assign_add(1) % args.accumulation_steps == 0:
        optimizer.apply_gradients(zip(map(tf.identity, totals), model.trainable_variables))
        for total in totals:
            total.assign(tf.zeros_like(total))


def gan_step(x, y):
    with tf.GradientTape(persistent=True) as tape:
        fake = model(generator(tf.random.normal([len(y), 5])))
        losses = loss_of(model(x), y * 0) + loss_of(fake, y * 0 + 1), loss_of(fake, y * 0)
    for loss, part, own in zip(losses, (model, generator), (optimizer, second)):
        weights = part.trainable_variables
        own.apply_gradients(zip(tape.gradient(loss, weights), weights))


def step_by_hand(x, y):
    with tf.GradientTape() as tape:
        loss = loss_of(x @ matrix, y)
    matrix.assign_sub(args.learning_rate * tape.gradient(loss, matrix))


@tf.function
def whole_epoch():
    for x, y in training:
        plain_step(x, y)


@tf.function
def predict(x):
    return tf.matmul(x, matrix) if args.style == "by_hand" else model(x)


if args.style == "by_hand":
    model = tf.Module()
    model.matrix = matrix = tf.Variable(tf.random.normal([12, 3]))
else:
    model = network(3)
    model.build((None, 12))
    rate = keras.optimizers.schedules.CosineDecay(args.learning_rate, 100_000)
    accumulates = args.accumulation_steps > 1 and args.style != "branch"
    keys = {"gradient_accumulation_steps": args.accumulation_steps} if accumulates else {}
    optimizer = keras.optimizers.SGD(rate, **keys)
if args.style == "branch":
    optimizer.build(model.trainable_variables)
    passes, totals = tf.Variable(0), [tf.Variable(weight * 0) for weight in model.weights]
if args.style == "gan":
    generator, second = network(12), keras.optimizers.Adam(args.learning_rate / 10)
any_size = [tf.TensorSpec([None, 12]), tf.TensorSpec([None], tf.int64)]
step = {
    "eager": plain_step,
    "xla": tf.function(plain_step, jit_compile=True),
    "any_size": tf.function(plain_step, input_signature=any_size),
    "branch": tf.function(branch_step),
    "gan": tf.function(gan_step),
    "by_hand": step_by_hand,
}.get(args.style, tf.function(plain_step))

if args.style == "fit":
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(inputs, labels, batch_size=args.batch_size, epochs=args.epochs, verbose=0)
else:
    for epoch in range(args.epochs):
        if args.style == "whole_epoch":
            whole_epoch()
        else:
            for x, y in batches():
                step(x, y)
        losses = [loss_of(predict(x), y) for x, y in validation]
        if epoch % 10 == 9:
            tf.train.Checkpoint(model=model).save("checkpoints/model")
    print(float(sum(losses) / len(losses)))
