"""Bulk prediction: a file of rows that survives a kill, its price, and Ray."""

from .estimate import Estimate
from .job import BulkJob, Summary

__all__ = ["BulkJob", "Estimate", "Summary"]
