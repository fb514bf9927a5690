"""`doctor`: cheap checks of the data, the classifier and gradient reversal, before a search is paid for."""
