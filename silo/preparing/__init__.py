"""The job that makes a dataset of raw inputs. It is not called `prepare`, since that is the function."""
