# Squares two numbers on two workers, with the template that the package ships.
options(clustermq.scheduler = "sge", clustermq.host = "lo")
squares <- clustermq::Q(function(number) number * number, number = 2:3, n_jobs = 2)
cat("sum", sum(unlist(squares)), "\n")
