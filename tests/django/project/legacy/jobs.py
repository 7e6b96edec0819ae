"""As in an app that has nothing to do with Milvaion."""

jobs = ["nightly"]
