"""The estimators. Each is a short recipe of passes over the data and solves in memory."""
