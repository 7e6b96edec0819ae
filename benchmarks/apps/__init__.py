"""Each contender's app. They read their settings from `BENCH_*` variables."""
