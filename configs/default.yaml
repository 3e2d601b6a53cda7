# The defaults: the default agent on the default scenario.
scenario: {}
