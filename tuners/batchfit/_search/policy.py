"""The constants that steer the search for a size; a race and a test of training have their own.

`make bench-ablation` shows what each rule gains. Gains and margins are in log throughput, so 0.02
is about 2%.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class SearchPolicy:
    """The defaults are the product's; only benchmarks and tests use others."""

    # Noise.
    prior_noise: float = 0.02
    """One step's standard deviation until timings say otherwise; also a quiet machine's."""
    prior_noise_weight: int = 3
    """How many pairs of blocks that guess counts for."""
    lasting_noise_share: float = 0.3
    """The share of a step's variance that does not average out within a block."""
    outlier_sigmas: float = 4
    """A block this much slower than its trial's median was interrupted."""
    sigmas: float = 2
    """Standard deviations that make a lead sure: an option's, or a smaller batch's in a tie."""
    least_freedom: int = 3
    """The degrees of freedom that a spread needs to stand alone. One or two repeats would give a
    Student's t so large that the interval said nothing."""
    single_run_factor: float = 1.2
    """A rate from one run gets an interval this much wider, since a brief job sees little drift."""
    host_slope: tuple[float, float] = (0.6, 0.3)
    """How much of a change in the processor's speed reaches a rate, until the runs show otherwise:
    mean and spread."""

    # The curve model: each pair is a value and its prior weight.
    roughness: tuple[tuple[float, float], ...] = (
        (0.02, 0.45),
        (0.05, 0.35),
        (0.12, 0.15),
        (0.3, 0.05),
    )
    """How far a curve strays from a fixed cost plus a cost per sample."""
    bump_weight: float = 0.6
    """The part of that which is local, beside a slow bend of weight 1."""
    bump_octaves: float = 2.0
    """How far a local bump reaches."""
    bend_octaves: float = 2.5
    """How far the slow bend reaches."""
    drift: tuple[tuple[float, float], ...] = ((0.6, 0.8), (2.0, 0.2))
    """The machine's drift, as a multiple of one step's noise."""
    drift_trials: float = 3.0
    """Over how many trials the drift forgets itself."""
    knee_octaves: tuple[float, float] = (2.0, 4.0)
    """Where throughput is expected to level off, above the smallest size run: mean and spread."""
    known_knee_spread: float = 2.0
    """The spread once another variant has shown its knee."""

    # Runs to the program's end.
    max_whole_runs: int = 6
    """The most that a job makes, the one at the user's own setting included."""
    whole_run_share: float = 0.3
    """The share of the job's time that one may take..."""
    whole_run_remaining_share: float = 0.8
    """...and of the time that is left."""

    # Approaching a memory or latency limit.
    far_limit_share: float = 0.9
    """From afar, stay this far inside: a kernel with a larger workspace may take over."""
    far_limit_power: float = 0.93
    """Growth may be a little faster than linear, which tells over a long distance."""
    near_limit_share: float = 0.8
    """Close by, cover this share of the remaining distance..."""
    near_limit_growth: float = 0.25
    """...but of no more than this share of the size."""
    bend_margin: float = 0.3
    """Between a size that fits and one that passed the target, how far the line may be off."""
    first_limit_growth: tuple[float, float] = (1.3, 2.0)
    """The least growth after a single reading: one near the limit, and one with room to spare."""
    first_samples: int = 3
    """With room to spare, this many more samples are tried in any case."""
    limit_resolution: float = 0.002
    """How coarse a reading is, as a share of the limit."""

    # Where to look.
    assumed_batch_size: int = 32
    """The baseline, where neither the descriptor nor a loader has one."""
    max_growth: int = 8
    """The factor by which the batch may grow in one trial..."""
    max_shrink: int = 4
    """...and by which it shrinks, below a baseline."""
    horizon_factor: int = 2
    """A variant that lags is judged by its prospects at this multiple of the leader's size."""
    min_gap: float = 1.2
    """Sizes closer than this factor are not worth telling apart, except at a limit."""
    search_gap: float = 1.35
    """A size between two others is tried only about this factor away from both, or at a cliff."""
    limit_gain_share: float = 0.15
    """A slightly larger batch is expected to gain at most this share of its growth."""
    cliff_drop: float = 0.15
    """A size this far below the trend is past a cliff, whose edge is worth finding."""
    power_gap: float = 1.2
    """A long stride ends at a power of two within this factor, since kernels often peak there."""
    rounding_gain: float = 0.001
    """What an odd size must gain over the round one below it."""
    largest_resolution: float = 0.025
    """`objective: largest` stops within this share of the limit."""
    max_visits: int = 4
    """The most trials of one point."""
    max_trials: int = 120
    """The most trials before the search must end."""
    delegated_trials: int = 30
    """How many trials one of Optuna's own samplers gets."""
    slow_factor: float = 3.0
    """A dtype this much slower than a more precise one is dropped; casting alone can cost 2x."""
    slow_factor_emulated: float = 1.3
    """The same where the device is known to emulate it."""
    brief_step_seconds: float = 0.05
    """Such a dtype starts at the smallest size, except in a script whose steps are this brief."""

    # What a measurement is worth.
    price: float = 0.004
    """The gain that it must promise for each factor of e that it adds to the job's time."""
    price_power: float = 1.5
    """It rises by this power of the noise, which makes small gains costly to prove and brief."""
    inner_price_factor: float = 2.5
    """How many times that a size must promise which lies below the leader's, or has run before."""
    least_trial_share: float = 0.1
    """However quick, a trial is priced as this share of the job, or flat curves would never end."""
    warm_up_steps: float = 1.4
    """What a warm-up step costs, in steady steps."""

    # How long a trial runs.
    block_seconds: tuple[float, float] = (0.01, 0.25)
    """The shortest and longest block. The device must get ahead of the host, as in a real loop."""
    block_share: float = 0.004
    """Between those, a block takes this share of the job's time so far."""
    cheap_block_share: float = 0.02
    """A second block is taken for its reading of the noise if it adds less than this share."""
    surprise: float = 0.1
    """A first block this much slower than expected may have been interrupted, so is repeated."""
    pruning_sigmas: float = 3
    """A trial is pruned once it is this sure to miss the tolerance."""
    set_up_steps: float = 20
    """A first step may be this many times a steady one, from set-up alone."""
    energy_seconds: float = 1.0
    """The least length of a metered trial; an energy counter moves about ten times a second."""
    max_kills: int = 2
    """How often a trial is repeated after something else killed its probe."""

    # Options.
    option_start_share: float = 0.35
    """They are tried once the batch size has settled, or after this share of the time."""
    least_waiting: float = 0.1
    """A loader's options are tried where the steps wait for it for this share of their time..."""
    least_wait_seconds: float = 0.001
    """...and this long for each batch, since taking one from a worker costs half of that."""
    starved: float = 0.4
    """Steps that wait for this share get their loader's options before any other size."""
    more_feeding_gain: float = 0.07
    """What still more workers, or a longer queue, must gain."""
    lead_when_fed: float = 1.15
    """Another dtype gets workers too if, without its waiting, it would lead by this factor."""
    most_waiting: float = 0.5
    """Workers that are waited for longer cannot keep up, however far they may read ahead."""
    option_seconds: tuple[float, float] = (0.6, 3.0)
    """A run with or without one is timed for half of its set-up, within these bounds..."""
    option_blocks: tuple[int, int] = (2, 5)
    """...in at least and usually this many blocks."""
    option_clear_win: float = 1.5
    """In half intervals, the lead that ends its runs. Stopping at 1 would favour luck."""
    option_recent_trials: int = 3
    """A run without it counts if it came at most this many trials before the first with it."""
    option_runs: tuple[int, int] = (6, 2)
    """The most runs of an option while that is unclear; and of a loader's, or one that compiles."""
    option_drift: tuple[float, int] = (0.6, 2)
    """How runs differ, as a multiple of one step's noise, and how many repeats that counts for."""
    unknown_compile_seconds: float = 30
    """What a first compilation is guessed to take."""
    cached_compile_share: float = 0.4
    """What compiling the same point again is guessed to take, of the first time."""
    compile_price_factor: float = 3
    """Settling a compiled variant's size must promise this many times the usual gain."""
    memory_bound_factor: float = 2
    """Memory is the limit if this multiple of the best size does not fit."""
    saved_memory_factor: int = 4
    """How much further a variant that saves memory may get."""

    # Choosing.
    tie_doubt_share: float = 0.85
    """A smaller batch wins a tie if it clears the tolerance surely, or by this share of it."""
    odd_size_factor: float = 1.25
    """In a tie, a size that is not round counts as this much larger."""
    finalist_margin: float = 0.04
    """Points this close to the leader may owe their place to drift, so run again."""
    max_finalists: int = 3
    """How many of them."""
    optional_run_share: float = 0.05
    """A finalist runs only within this share of the time so far."""
    slow_baseline_share: float = 0.1
    """A baseline in a dropped dtype runs only within this share of the time left."""

    # Confirming.
    max_confirmations: int = 5
    """How many winners may fail their confirmation."""
    confirm_share: float = 0.025
    """Its length, as a share of the job's time so far..."""
    confirm_start_share: tuple[float, float] = (0.25, 0.5)
    """...or of what starting its process takes, if that is more: where more runs are cheap and
    follow as needed, and otherwise."""
    confirm_steps: int = 30
    """It is long enough with this many steps..."""
    confirm_seconds: tuple[float, float] = (2.0, 10.0)
    """...within these bounds."""
    confirm_blocks: int = 12
    """Its usual number of blocks."""
    confirm_remaining_share: float = 0.4
    """The most that it takes of the time that is left."""
    baseline_share: float = 0.4
    """Any other long run, as a share of the confirmation's."""
    long_run_blocks: int = 2
    """The least number of blocks in any of them."""
    feed_seconds: float = 1.0
    """How long each long run then goes on with the user's loader."""
    loader_share: float = 0.15
    """With a loader to examine after it, the search leaves this share of the time."""
    max_long_runs: int = 10
    """The most runs of the winner against the baseline, while its gain is unclear..."""
    open_gain: float = 0.02
    """...which it is while a gain of this much beyond the tolerance cannot be ruled out."""
    gain_per_start: float = 0.015
    """What a gain must add to that for each start of a script that proving it takes."""
    unseen_drift: float = 0.22
    """A run of the winner that is not between two of the baseline may owe this much to drift..."""
    drift_seconds: float = 120
    """...if it is this far from the nearest; less by the root of the time."""
    assumed_comparison_share: float = 0.25
    """The most of the job's time that goes to further runs against an assumed baseline."""
    claimed_gain: float = 0.1
    """Over an assumed baseline, more runs go only to a gain of this much, or to a noisy one."""
    noisy_half_width: float = 0.15
    """An interval wider than this is called noisy..."""
    noisy_long_runs: int = 3
    """...but only after this many long runs, if time allows."""
    trial_share: float = 0.5
    """A search trial is stopped after this share of the time that exploring has left..."""
    overrun_factor: float = 3
    """...or this many times its expected cost, if that is more and spares the confirmation."""
    least_sizes: int = 3
    """A search that is cut short with fewer sizes, and no proven gain, is inconclusive..."""
    usual_trials: int = 8
    """...and is guessed to need this many more trials."""
    ending_steps: int = 12
    """Kept back for the numerics check, the confirmation and the runs."""
    short_ending_steps: int = 5
    """The least that ends a job: the check, a warm-up and two steps."""
    gain_worth_short_ending: float = 0.1
    """A trial that promises this much may leave only that least."""
    leak_bytes_per_step: int = 16 * 1024
    """Memory that grows faster than this..."""
    leak_block_share: float = 0.8
    """...in this share of a confirmation's blocks may be a leak."""
    leak_rounds: int = 3
    """It is one if it goes on through this many more rounds, each twice as long as the last."""

    # A job of one fixed size.
    repeats: tuple[int, int] = (8, 24)
    """The least long runs of its answer, and the most that are added..."""
    repeat_half_width: float = 0.025
    """...until the interval of their mean is this narrow."""

    # Latency.
    latency_calls: tuple[int, int] = (20, 100)
    """How many calls are timed in the search, and in a long run."""
    latency_remaining_share: float = 0.6
    """The most that they take of the time that is left."""
    hopeless_latency_factor: float = 1.5
    """A step this far over the limit needs few calls..."""
    brief_latency_share: float = 0.05
    """...which, like calls that no limit asks for, take this share of the job's time."""
    full_call_margin: float = 1.25
    """How far a full call of `generate` may pass its estimate. It is made if this many times that
    is left; if it runs out of memory, the search goes on this factor below its size."""
    answering_shares: tuple[float, float] = (0.05, 0.2)
    """The shares of the time limit in which one trial, and the whole search, may answer real
    prompts to learn how long answers are."""
    answering_remaining_share: float = 0.25
    """The most that they take of the time that is left, but for a confirmation's first call."""


POLICY = SearchPolicy()
