"""The configuration of every asset and job that makes calls."""

import dagster as dg

CAPS = {
    "max_cost": dg.Field(dg.Noneable(float), default_value=None, description="In place of the suite's spending cap."),
    "max_calls": dg.Field(dg.Noneable(int), default_value=None, description="In place of the suite's cap on calls."),
}
