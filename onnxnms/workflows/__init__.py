"""The steps of each job in order, whichever kind of model it is given."""
