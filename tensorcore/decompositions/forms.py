"""The plans of every data form."""

from . import chunked_plans, coordinate_plans, dense_plans, structured_plans

PLANS = dense_plans.PLANS | coordinate_plans.PLANS | structured_plans.PLANS | chunked_plans.PLANS
