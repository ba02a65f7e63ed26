"""The names of the columns that the price tasks and their encoders agree on. Checkpoints hold them."""

PAST_DAYS = 56  # whose misses show how the times of day err together

# Of an edge or a node. All are known.
BOUGHT = "bought"  # edge: what is bought, negative when sold, in units that `PriceTask.amounts` converts
HELD = "held"  # node: what is held, in the same units
PAID = "raw paid"  # edge: a battery's reward is minus this times the price

# Of every time step.
PRICE = "raw price"  # what is paid, or the mid price

# Of a battery's time step. All but the last are known.
EXPECTED = "raw expected price"  # a first guess at the price
ERROR = "raw usual error"  # how far off that guess tends to be; positive
PAST_MISSES = tuple(f"raw past miss {days}" for days in range(1, PAST_DAYS + 1))  # how far off it was so many days ago
SEVEN_DAY_MEAN = "raw seven-day mean"
FORECAST = "raw forecast"  # the first known column or, without one, the seven-day mean
MISS = "miss"  # of the price from the first guess

# Of a time step in a window of quotes.
HALF_SPREAD = "raw half spread"
UNIT = "raw unit"  # what the rewards of a window that starts here are divided by
COST = "raw cost"  # the half spread and fee on one unit, over the usual size of a price change
YEARS = "raw years"  # since the row before
CHANGE = "last change"  # in the price, over its usual size
TREND = "trend 16"

# These serve the plans, rules, plots and schedules. No network reads them.
RAW_COLUMNS = {PAID, PRICE, EXPECTED, ERROR, *PAST_MISSES, SEVEN_DAY_MEAN, FORECAST, HALF_SPREAD, UNIT, COST, YEARS}

CLOSE = "close"  # in a schedule: not a trade, but the valuing of what is held at the end of a window
