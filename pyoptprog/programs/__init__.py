"""The families of programs: their options, parameter shapes and initial values."""
