# Times an installed R package on the data in a folder, and prints seconds and the lowest AIC.
# Usage: Rscript peers.R PACKAGE CALL FAMILY FOLDER
arguments <- as.list(setNames(commandArgs(TRUE), c("package", "call", "family", "folder")))
# Attached, because BranchGLM 3 looks up its own functions from the caller.
if (!require(arguments$package, character.only = TRUE, quietly = TRUE)) quit(status = 3)

read_doubles <- function(name) {
  path <- file.path(arguments$folder, name)
  readBin(path, "double", file.size(path) / 8)
}
y <- read_doubles("y")
X <- matrix(read_doubles("X"), nrow = length(y))
colnames(X) <- paste0("x", seq_len(ncol(X)))
with_intercept <- cbind(1, X)
frame <- data.frame(X, y)
family <- arguments$family

gaussian_aic <- function(rss, n_coefficients) {
  length(y) * (1 + log(2 * pi * rss / length(y))) + 2 * (n_coefficients + 1)
}
lm_select <- function(nbest) {
  fit <- lmSubsets::lmSelect_fit(with_intercept, y, penalty = "AIC", include = 1, nbest = nbest)
  min(fit$submodel$IC)
}
full_model <- function() {
  switch(family,
    gaussian = lm(y ~ ., frame, na.action = na.fail),
    negative_binomial = MASS::glm.nb(y ~ ., frame, na.action = na.fail),
    glm(y ~ ., family, frame, na.action = na.fail)
  )
}

calls <- list(
  lmSelect = function() lm_select(1),
  lmSelect10 = function() lm_select(10),
  lmSubsets = function() {
    models <- lmSubsets::lmSubsets_fit(with_intercept, y, include = 1)$submodel
    min(gaussian_aic(models$RSS, models$SIZE), na.rm = TRUE)
  },
  leaps = function() {
    fit <- leaps::regsubsets(X, y, nvmax = ncol(X), really.big = TRUE)
    min(gaussian_aic(c(fit$nullrss, summary(fit)$rss), 1 + 0:ncol(X)))
  },
  BranchGLM = function() {
    BranchGLM::VariableSelection(y ~ ., frame,
      family = family, link = if (family == "binomial") "logit" else "log",
      metric = "AIC", type = "switch branch and bound", showprogress = FALSE
    )$bestmetrics[1]
  },
  dredge = function() min(suppressMessages(MuMIn::dredge(full_model(), rank = "AIC"))$AIC)
)

seconds <- c()
while (sum(seconds) < 0.5 && length(seconds) < 20) {
  start <- Sys.time()
  aic <- calls[[arguments$call]]()
  seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
}
cat(sprintf("%.9g %.15g\n", min(seconds), aic))
