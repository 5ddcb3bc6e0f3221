# Times dredge on table.csv in a folder: ten terms, the grouping g, and y. Prints the seconds, and
# writes models.csv there: a 0 or 1 for each term, then the AIC.
# Usage: Rscript mixed.R FAMILY FOLDER N_FREE
arguments <- as.list(setNames(commandArgs(TRUE), c("family", "folder", "n_free")))
for (package in c("MuMIn", "lme4", "glmmTMB")) {
  is_there <- suppressWarnings(suppressMessages(require(package, character.only = TRUE)))
  if (!is_there) quit(status = 3)
}
options(na.action = "na.fail", warn = -1)

rows <- read.csv(file.path(arguments$folder, "table.csv"), stringsAsFactors = TRUE)
terms <- setdiff(names(rows), c("y", "g"))
# With fewer free terms than there are, half of the others are in every model and half in none.
n_free <- as.integer(arguments$n_free)
fixed <- head(terms, (length(terms) - n_free) %/% 2)
largest <- reformulate(c(head(terms, length(fixed) + n_free), "(1 | g)"), "y")

fit <- suppressMessages(eval(switch(arguments$family,
  gaussian = bquote(lmer(.(largest), rows, REML = FALSE)),
  binomial = bquote(glmmTMB(.(largest), rows, binomial)),
  poisson = bquote(glmmTMB(.(largest), rows, poisson)),
  negative_binomial = bquote(glmmTMB(.(largest), rows, nbinom2))
)))
labels <- function(terms) if (inherits(fit, "glmmTMB")) sprintf("cond(%s)", terms) else terms

seconds <- system.time(table <- suppressMessages(dredge(fit, rank = "AIC", fixed = labels(fixed))))
holds <- function(label) if (label %in% names(table)) 1 * !is.na(table[[label]]) else 0
models <- data.frame(lapply(labels(terms), holds), table$AIC)
write.csv(models, file.path(arguments$folder, "models.csv"), row.names = FALSE)
cat(seconds[["user.self"]], "\n")
