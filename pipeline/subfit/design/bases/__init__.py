"""The terms whose columns depend on all the rows: scale, center, poly, bs and ns."""
