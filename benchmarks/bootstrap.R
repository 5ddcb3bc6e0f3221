# Times stepAIC on resamples of a table whose last column is the response.
# Usage: Rscript bootstrap.R TABLE.csv ROWS.csv FAMILY
# ROWS.csv has a line of row numbers for each resample. Prints each one's seconds and AIC.
arguments <- commandArgs(TRUE)
table <- read.csv(arguments[1], stringsAsFactors = TRUE, na.strings = "")
names(table) <- c(paste0("x", seq_len(ncol(table) - 1)), "y")
resamples <- as.matrix(read.csv(arguments[2], header = FALSE))
family <- arguments[3]
invisible(loadNamespace("MASS"))

for (i in seq_len(nrow(resamples))) {
  start <- Sys.time()
  drawn <- table[resamples[i, ], ]
  full <- suppressWarnings(if (family == "gaussian") lm(y ~ ., drawn) else glm(y ~ ., family, drawn))
  aic <- AIC(suppressWarnings(MASS::stepAIC(full, direction = "both", trace = 0)))
  cat(sprintf("%.6g %.15g\n", as.numeric(Sys.time() - start, units = "secs"), aic))
}
