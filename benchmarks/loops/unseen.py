INPUTS = {}
