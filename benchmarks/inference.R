# Times MuMIn on averaged predictions for every row of a table whose last column is the response.
# Usage: Rscript inference.R TABLE.csv
# Prints the seconds of dredge and of model.avg with predict, then each row's fit and se.fit.
if (!require(MuMIn, quietly = TRUE)) quit(status = 3)
table <- read.csv(commandArgs(TRUE)[1], header = FALSE)
names(table) <- c(paste0("x", seq_len(ncol(table) - 1)), "y")
full <- lm(y ~ ., table, na.action = na.fail)

ranking <- system.time(models <- suppressMessages(dredge(full, rank = "AIC")))
averaging <- system.time({
  average <- model.avg(models, fit = TRUE) # predict needs the fitted models
  predicted <- predict(average, table, se.fit = TRUE)
})
cat(sprintf("%.6g %.6g\n", ranking[["elapsed"]], averaging[["elapsed"]]))
cat(sprintf("%.15g %.15g\n", predicted$fit, predicted$se.fit), sep = "")
