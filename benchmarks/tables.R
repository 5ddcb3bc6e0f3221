# Times MASS::stepAIC from the full model, and prints seconds and the AIC that it ends at.
# Usage: Rscript tables.R FAMILY FILE, where the last column of the CSV file is the response.
arguments <- as.list(setNames(commandArgs(TRUE), c("family", "file")))
rows <- read.csv(arguments$file, stringsAsFactors = TRUE, na.strings = "")
names(rows) <- make.names(c(seq_len(ncol(rows) - 1), "y"))
if (arguments$family %in% c("binomial", "multinomial")) rows$y <- factor(rows$y)

fits <- list(
  gaussian = function() lm(y ~ ., rows),
  binomial = function() glm(y ~ ., binomial, rows),
  poisson = function() glm(y ~ ., poisson, rows),
  gamma = function() glm(y ~ ., Gamma("log"), rows),
  negative_binomial = function() MASS::glm.nb(y ~ ., rows),
  multinomial = function() nnet::multinom(y ~ ., rows, trace = FALSE, maxit = 1000)
)
options(warn = -1)
seconds <- c()
while (sum(seconds) < 0.5) {
  start <- Sys.time()
  model <- MASS::stepAIC(fits[[arguments$family]](), direction = "both", trace = 0)
  seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
}
cat(sprintf("%.9g %.15g\n", min(seconds), AIC(model)))
