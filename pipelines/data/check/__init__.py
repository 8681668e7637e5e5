"""The work behind `pipelines check`: reading every example, and reporting every problem."""
